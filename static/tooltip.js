// One tooltip for the page. It shows at once, and for the keyboard and touch too, unlike the browser's own.
(() => {
  let box;

  RG.hideTip = () => {
    if (box) box.hidden = true;
  };

  RG.showTip = (text, x, y) => {
    box ??= document.body.appendChild(RG.html("div", { class: "tooltip", role: "status" }));
    const [heading, ...rest] = text.split("\n");
    box.replaceChildren(...(rest.length ? [RG.html("b", {}, heading), `\n${rest.join("\n")}`] : [heading]));
    box.hidden = false;
    box.style.left = "0";
    const { width, height } = box.getBoundingClientRect();
    box.style.left = `${Math.max(8, Math.min(x + 14, document.documentElement.clientWidth - width - 8))}px`;
    box.style.top = `${Math.max(8, y + height + 24 > innerHeight ? y - height - 12 : y + 18)}px`;
  };

  // The hover text of an SVG mark. Its <title> becomes a <desc>, or the browser would show it a second time.
  RG.tipOf = (mark) => {
    for (let node = mark; node instanceof SVGElement; node = node.parentNode) {
      const tip = node.querySelector(":scope > title, :scope > desc");
      if (!tip) continue;
      if (tip.localName === "title") tip.replaceWith(RG.svg("desc", {}, tip.textContent));
      return tip.textContent;
    }
    return null;
  };

  const explain = ({ target }) => {
    if (!target.matches?.(".explained")) return;
    target.dataset.help ??= target.title;
    target.setAttribute("aria-description", target.dataset.help);
    target.removeAttribute("title");
    const { left, bottom } = target.getBoundingClientRect();
    RG.showTip(target.dataset.help, left - 14, bottom - 12);
  };
  const leave = ({ target }) => target.matches?.(".explained") && RG.hideTip();
  for (const type of ["pointerover", "focusin"]) document.addEventListener(type, explain);
  for (const type of ["pointerout", "focusout"]) document.addEventListener(type, leave);
  document.addEventListener("keydown", ({ key }) => key === "Escape" && RG.hideTip());
  addEventListener("scroll", () => document.activeElement?.matches(".explained, .canvas") || RG.hideTip(), { passive: true });
})();
