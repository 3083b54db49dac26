// Choosing something with data-pick lights all in its section whose data-key has one of those words.
(() => {
  const chosen = new WeakMap();
  RG.words = (text) => (text ? text.split(" ") : []);

  const sectionOf = (element) => element.closest(".section") ?? document.body;

  // Choosing the same again, or nothing, clears the choice.
  RG.pick = (from, words) => RG.choose(from, words === chosen.get(sectionOf(from)) ? "" : words);

  // Without `text`, the present choice is shown again.
  RG.choose = (from, text = chosen.get(sectionOf(from))) => {
    const section = sectionOf(from);
    chosen.set(section, text);
    RG.keep(`${section.id}~choice`, text, from);
    const keys = new Set(RG.words(text));
    for (const element of section.querySelectorAll("[data-key]")) {
      const lit = RG.words(element.dataset.key).some((key) => keys.has(key));
      element.classList.toggle("lit", lit);
      if (element.localName === "button") element.setAttribute("aria-pressed", lit);
    }
    for (const picture of section.querySelectorAll(".picture")) {
      picture.classList.toggle("picking", Boolean(picture.querySelector(".lit")));
    }
    section.dispatchEvent(new CustomEvent("pick", { detail: Object.assign(keys, { source: from }) }));
  };

  document.addEventListener("click", ({ target }) => {
    const source = target.closest("[data-pick]");
    if (source && !target.closest("a, .picture")) RG.pick(source, source.dataset.pick);
  });
  document.addEventListener("keydown", ({ key, target }) => {
    if (key === "Escape") RG.pick(target, "");
    else if (key === "Enter" && target.matches("tr[data-pick]")) RG.pick(target, target.dataset.pick);
  });
  RG.onReady(() => {
    for (const row of document.querySelectorAll("tr[data-pick]")) row.tabIndex = 0;
    for (const section of document.querySelectorAll(".section")) RG.onValue(`${section.id}~choice`, (text = "") => RG.choose(section, text));
  });
})();
