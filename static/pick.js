// Choosing something with data-pick lights all in its section whose data-key has one of those words.
(() => {
  const chosen = new WeakMap();
  RG.words = (text) => (text ? text.split(" ") : []);

  // Choosing the same again, or nothing, clears the choice.
  RG.pick = (from, words) => {
    const section = from.closest(".section") ?? document.body;
    const text = words === chosen.get(section) ? "" : words;
    chosen.set(section, text);
    const keys = new Set(RG.words(text));
    for (const element of section.querySelectorAll("[data-key]")) {
      const lit = RG.words(element.dataset.key).some((key) => keys.has(key));
      element.classList.toggle("lit", lit);
      if (element.localName === "button") element.setAttribute("aria-pressed", lit);
    }
    for (const picture of section.querySelectorAll(".picture")) {
      picture.classList.toggle("picking", Boolean(picture.querySelector(".lit")));
    }
    section.dispatchEvent(new CustomEvent("pick", { detail: keys }));
  };

  document.addEventListener("click", ({ target }) => {
    const source = target.closest("[data-pick]");
    if (source && !target.closest("a, .picture")) RG.pick(source, source.dataset.pick);
  });
  document.addEventListener("keydown", ({ key, target }) => {
    if (key === "Escape") RG.pick(target, "");
    else if (key === "Enter" && target.matches("tr[data-pick]")) RG.pick(target, target.dataset.pick);
  });
  RG.onReady(() => document.querySelectorAll("tr[data-pick]").forEach((row) => (row.tabIndex = 0)));
})();
