// One search over the names in every table and chart of the page.
(() => {
  const MOST_RESULTS = 40;

  const placeOf = (figure, kind) => {
    const section = figure.closest(".section")?.querySelector("h2");
    const block = figure.closest(".block")?.querySelector("h3");
    const title = figure.querySelector("figcaption") ?? figure.closest("details")?.querySelector("summary b");
    return [...new Set([section, block, title].map((node) => node?.textContent)), kind].filter(Boolean).join(" › ");
  };

  const goToMark = (chart, name) => {
    RG.reveal(chart.figure, "center");
    if (chart.finder) return chart.find(name, true);
    const tips = [...chart.picture.querySelectorAll("title, desc")];
    const mark = tips.find((tip) => tip.textContent.split("\n", 1)[0] === name).parentNode;
    chart.canvas.focus({ preventScroll: true });
    mark.scrollIntoView({ block: "center", inline: "center" });
    const { left, top, width, height } = mark.getBoundingClientRect();
    RG.showTip(RG.tipOf(mark), left + width / 2, top + height / 2);
  };

  const buildIndex = async () => {
    const entries = [];
    const add = (place, found) => {
      for (const [name, go] of found) if (name.length > 1) entries.push({ name, lower: name.toLowerCase(), place, go });
    };
    for (const [figure, table] of RG.tables) {
      const cells = [...table.body.querySelectorAll("td:not([align])")].reverse();
      add(placeOf(figure, "table"), new Map(cells.map((cell) => [cell.dataset.layer ?? RG.cellText(cell), () => table.reveal(cell.parentNode)])));
    }
    for (const [figure, chart] of RG.charts) {
      const names = (await chart.ready()).painter.names();
      add(placeOf(figure, "chart"), new Map(names.map((name) => [name, () => goToMark(chart, name)])));
    }
    return entries;
  };

  RG.onReady(() => {
    let index;
    const results = RG.html("div", { class: "results", hidden: "" });
    const input = RG.html("input", { type: "search", placeholder: "Search ops, layers, tensors  ( / )", "aria-label": "Search the report" });
    const box = RG.html("div", { class: "search", role: "search" }, input, results);
    document.querySelector(".masthead")?.append(box);

    const search = async () => {
      const entries = await (index ??= buildIndex());
      const sought = input.value.trim().toLowerCase();
      const matches = sought ? entries.filter(({ lower }) => lower.includes(sought)) : [];
      matches.sort((a, b) => a.lower.length - b.lower.length);
      const buttons = matches.slice(0, MOST_RESULTS).map(({ name, place, go }) => {
        const click = () => {
          results.hidden = true;
          go();
        };
        return RG.html("button", { type: "button", click }, RG.html("bdi", {}, name.slice(0, 160)), RG.html("small", {}, place));
      });
      const more = matches.length - buttons.length;
      const remark = more ? `${RG.fixed(more, 0)} more; type more of the name` : buttons.length ? "" : "Nothing on this page has that name";
      results.replaceChildren(...buttons, ...(remark ? [RG.html("p", { role: "status" }, remark)] : []));
      results.hidden = !sought;
    };
    for (const type of ["input", "focus"]) input.addEventListener(type, search);

    box.addEventListener("keydown", (event) => {
      const stops = [input, ...results.querySelectorAll("button")];
      const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (by) {
        event.preventDefault();
        stops[stops.indexOf(event.target) + by]?.focus();
      } else if (event.key === "Enter" && event.target === input) stops[1]?.click();
      else if (event.key === "Escape") results.hidden = true;
    });
    document.addEventListener("pointerdown", ({ target }) => box.contains(target) || (results.hidden = true));
    document.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
      event.preventDefault();
      input.select();
      input.focus();
    });
  });
})();
