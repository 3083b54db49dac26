// What is lit in a Gantt chart: the bars that Find matches, else the chosen bar, else those of the section's choice.
(() => {
  RG.BarChoice = class {
    bar = -1;
    keys = new Set();
    sought = "";

    constructor(chart) {
      const { figure } = chart;
      this.chart = chart;
      this.tally = RG.html("span", { role: "status" });
      this.finder = RG.html("input", {
        type: "search",
        placeholder: "Find",
        "aria-label": "Find by name; Enter zooms to the next",
        input: ({ target }) => this.find(target.value),
        keydown: ({ key, target }) => key === "Enter" && this.find(target.value, true),
      });
      this.panel = RG.html("div", { class: "chosen", role: "status", hidden: "" });
      chart.canvas.after(this.panel);
      chart.canvas.addEventListener("keydown", ({ key }) => key === "Escape" && this.choose(-1));
      (figure.closest(".section") ?? document.body).addEventListener("pick", ({ detail: keys }) => this.onPick(keys));
      RG.onValue(`${figure.id}~find`, (words = "") => this.find(words));
      RG.onValue(`${figure.id}~bar`, (bar = -1) => {
        this.bar = Number(bar);
        return this.show();
      });
    }

    async onPick(keys) {
      this.keys = keys;
      if (!keys.size && !this.chart.painter) return;
      const { painter } = await this.chart.ready();
      if (painter.has(this.bar) && painter.markOf(this.bar).pick !== [...this.keys].join(" ")) this.keep(-1);
      await this.show();
    }

    keep(bar) {
      this.bar = bar;
      RG.keep(`${this.chart.figure.id}~bar`, bar < 0 ? "" : String(bar), this.chart.figure);
    }

    // Choosing the same bar again clears the choice.
    choose(bar) {
      this.keep(bar === this.bar && !this.sought ? -1 : bar);
      if (this.bar >= 0) this.type("");
      RG.choose(this.chart.figure, this.bar < 0 ? "" : this.chart.painter.markOf(bar).pick);
    }

    type(words) {
      this.finder.value = words;
      if (RG.sought(words) !== this.sought) this.tour = null;
      this.sought = RG.sought(words);
      RG.keep(`${this.chart.figure.id}~find`, words.trim(), this.chart.figure);
    }

    // With `go`, chooses the next of the bars that match and zooms to it: first those that were in view, the longest first.
    async find(words, go = false) {
      this.type(words);
      const bars = await this.show();
      if (!go || !this.sought || !bars.length) return;
      const { chart, chart: { painter, view } } = this;
      if (this.tour?.view !== view) this.tour = { bars: bars.toSorted((a, b) => painter.isIn(b, view) - painter.isIn(a, view)), visits: 0 };
      this.keep(this.tour.bars[this.tour.visits++ % bars.length]);
      chart.show(painter.around(this.bar));
      this.tour.view = chart.view;
      await this.show();
    }

    // Returns the bars that it lit for their name or key.
    async show() {
      const { painter } = await this.chart.ready();
      const chosen = painter.has(this.bar) ? this.bar : -1;
      const bars = this.sought ? painter.named(this.sought) : painter.keyed(this.keys);
      painter.light(bars, chosen, Boolean(this.sought));
      this.tally.textContent = this.sought ? `${RG.fixed(bars.length, 0)} found` : "";
      this.panel.hidden = chosen < 0;
      this.panel.replaceChildren(...(chosen < 0 ? [] : this.describe(painter.describe(chosen))));
      return bars;
    }

    describe({ name, lines, details, view }) {
      const pairs = details.map(([label, text]) => RG.html("div", {}, RG.html("dt", {}, label), RG.html("dd", { dir: "ltr" }, text)));
      const zoom = RG.button("Zoom to it", "Zoom to this bar and to what it is joined with", () => this.chart.show(view));
      const tools = RG.html("div", { class: "tools" }, zoom, RG.button("✕", "Clear the choice", () => this.choose(-1)));
      const text = RG.html("div", {}, RG.html("code", { dir: "ltr" }, name), RG.html("p", {}, lines), pairs.length && RG.html("dl", { class: "facts" }, ...pairs));
      return [text, tools];
    }
  };
})();
