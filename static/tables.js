// Sorting, filtering and saving as CSV, for every table.
(() => {
  // components.css hides the rows after these until a table is unfolded.
  const FOLDED_ROWS = 12;
  const byName = new Intl.Collator("en", { numeric: true });

  // A cell's whole text, without a finding's mark and the links that links.js adds.
  RG.cellText = (cell) => {
    const whole = cell.dataset.full ?? (cell.classList.contains("cut") ? cell.title : cell.dataset.layer);
    return whole ?? RG.shownText(cell);
  };
  RG.shownText = (cell) => {
    const own = [...cell.childNodes].filter((node) => !node.matches?.(".namesake, .evidence"));
    return own.map((node) => node.textContent).join("").trim();
  };
  // All that the filter and the search find a cell by.
  RG.cellNames = (cell) => [...new Set([RG.cellText(cell), RG.shownText(cell), ...(cell.dataset.also?.split("\n") ?? [])])];

  // A number's hover text is its exact value. Text in a column of numbers is none, unless it says which it stands for.
  const exactValue = (cell) => {
    if (cell.dataset.value) return Number(cell.dataset.value);
    if (!cell.hasAttribute("align") || cell.classList.contains("words")) return NaN;
    return parseFloat((cell.title || RG.shownText(cell)).replaceAll(",", "").replace("−", "-"));
  };
  const isNumber = (cell) => !Number.isNaN(exactValue(cell));

  // As reportgen/outputs/csv.py: a spreadsheet would run a formula, and change a name such as 0.10 or 1-2.
  const FORMULA = /^\s*[=+\-@＝＋－＠]|^[\t\r]/;
  const NUMBER_OR_DATE = /^[0-9.][0-9.,:/ -]*(e[+-]?[0-9]+|%)?$/i;
  const csvText = (text) => {
    const inert = FORMULA.test(text) || NUMBER_OR_DATE.test(text) ? `'${text}` : text;
    return `"${inert.replaceAll('"', '""')}"`;
  };

  // Lets a name go on in the next line after a separator, so that it need not break inside a word.
  const addBreaks = (row) => {
    for (const cell of row.querySelectorAll("td.code:not(:has(wbr)), td.long:not(:has(wbr))")) {
      const holder = cell.querySelector(":scope > a:not(.namesake)") ?? cell;
      const parts = holder.firstChild?.data?.split(/(?<=[^._/:<,(\s][._/:<,(]+)(?=[a-z]|(?<!\d[.,])\d)/i) ?? [];
      if (parts.length > 1) holder.firstChild.replaceWith(...parts.flatMap((part) => [RG.html("wbr"), part]).slice(1));
    }
  };

  class Table {
    constructor(figure) {
      this.figure = figure;
      this.headers = [...figure.querySelectorAll("thead th")];
      this.body = figure.querySelector("tbody");
      this.rows = [...this.body.rows];
      this.headers.forEach((header, column) => {
        header.replaceChildren(RG.button(header.textContent, null, () => this.sort(column)));
      });
      this.tally = RG.html("span", { role: "status" });
      this.filterBox = RG.html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter rows", input: () => this.filter() });
      const save = () => RG.download(`${figure.id}.csv`, "text/csv", this.asCsv());
      RG.addTools(figure, this.tally, this.rows.length > 1 && this.filterBox, RG.button("CSV", "Save these rows as CSV", save));
      if (this.rows.length > FOLDED_ROWS) {
        this.toggle = RG.button("", null, () => this.unfold(!figure.classList.contains("unfolded")));
        this.toggle.className = "show-all";
        figure.querySelector(".scroll").after(this.toggle);
        this.unfold(figure.classList.contains("unfolded"));
      }
      this.rows.filter((row, index) => index < FOLDED_ROWS || row.matches(".marked")).forEach(addBreaks);
      (figure.closest(".section") ?? document.body).addEventListener("pick", ({ detail: { source } }) => figure.contains(source) || this.raiseLit());
      RG.onValue(`${figure.id}~filter`, (words = "") => {
        this.filterBox.value = words;
        this.filter();
      });
      RG.onValue(`${figure.id}~row`, async (index) => {
        // After the page has moved to the table itself.
        await null;
        if (this.rows[index]) this.reveal(this.rows[index]);
      });
    }

    // Puts the rows in this order, with all others after them in the report's own.
    arrange(rows) {
      this.body.append(...new Set([...rows, ...this.rows]));
      [...this.body.rows].slice(0, FOLDED_ROWS).forEach(addBreaks);
    }

    // What is chosen elsewhere, such as a point of a chart, must not light a row that is folded away.
    raiseLit() {
      const lit = this.rows.filter((row) => row.classList.contains("lit"));
      const raises = lit.length > 0 && this.rows.indexOf(lit[0]) >= FOLDED_ROWS;
      if ((raises || this.isRaised) && !this.isSorted && !this.filterBox.value) this.arrange(raises ? lit : []);
      this.isRaised = raises;
    }

    get isSorted() {
      return this.headers.some((header) => header.hasAttribute("aria-sort"));
    }

    unfold(open) {
      this.figure.classList.toggle("unfolded", open);
      if (open) this.rows.forEach(addBreaks);
      if (this.toggle) this.toggle.textContent = open ? "Show fewer" : `Show ${RG.fixed(this.rows.length - FOLDED_ROWS, 0)} more`;
    }

    // The usual direction, then the other, then the order that the report gave.
    sort(column) {
      const header = this.headers[column];
      const numeric = header.hasAttribute("align");
      const cycle = numeric ? ["descending", "ascending", null] : ["ascending", "descending", null];
      const direction = cycle[(cycle.indexOf(header.getAttribute("aria-sort")) + 1) % 3];
      for (const other of this.headers) other.removeAttribute("aria-sort");
      if (!direction) return this.arrange([]);
      header.setAttribute("aria-sort", direction);
      const sign = direction === "ascending" ? 1 : -1;
      const keyed = this.rows.map((row) => [(numeric ? exactValue : RG.cellText)(row.cells[column]), row]);
      keyed.sort(([a], [b]) => (numeric ? Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0 : sign * byName.compare(a, b)));
      this.arrange(keyed.map(([, row]) => row));
    }

    // Leaves the rows that have all the typed words. Those with exactly that name come first.
    filter() {
      const sought = RG.sought(this.filterBox.value);
      const words = sought.split(/\s+/);
      this.names ??= this.rows.map((row) => [...row.cells].flatMap(RG.cellNames).map((name) => name.toLowerCase()));
      const isNamed = (names) => names.some((name) => RG.match(name, sought) > 1);
      const hasWords = (names) => words.every((word) => names.some((name) => name.includes(word)));
      const named = sought ? this.rows.filter((_, index) => isNamed(this.names[index])) : [];
      this.rows.forEach((row, index) => (row.hidden = !named.includes(row) && !hasWords(this.names[index])));
      if (!this.isSorted) this.arrange(named);
      const cut = Number(this.figure.dataset.cut ?? 0);
      const count = `${this.rows.filter((row) => !row.hidden).length} of ${this.rows.length}`;
      this.tally.textContent = !sought ? "" : cut ? `${count}; ${RG.fixed(cut, 0)} more were cut for size` : count;
      this.unfold(sought !== "");
      if (this.toggle) this.toggle.hidden = sought !== "";
      RG.keep(`${this.figure.id}~filter`, this.filterBox.value.trim(), this.figure);
    }

    uncover(row) {
      if (row.hidden) {
        this.filterBox.value = "";
        this.filter();
      }
      if (row.sectionRowIndex >= FOLDED_ROWS && !row.matches(".marked")) this.unfold(true);
    }

    reveal(row) {
      this.uncover(row);
      RG.reveal(row, "center");
      RG.flash(row, () => RG.keep(`${this.figure.id}~row`, ""));
      RG.keep(`${this.figure.id}~row`, String(this.rows.indexOf(row)), this.figure);
    }

    // Numbers are plain. Where the rows of a column differ in unit, a second column gives each one's.
    asCsv() {
      const columns = this.headers.map(({ textContent, dataset: { unit }, cellIndex }) => {
        const units = new Set(this.rows.map((row) => row.cells[cellIndex]).filter(isNumber).map((cell) => cell.dataset.unit ?? unit));
        const [shared] = units.size ? units : [unit];
        const mixed = units.size > 1;
        const title = mixed || !shared || shared === "count" || shared === "index" ? textContent : `${textContent} (${shared})`;
        return { titles: mixed ? [title, `${title} (unit)`] : [title], unit, mixed };
      });
      const fields = (cell) => {
        const { unit, mixed } = columns[cell.cellIndex];
        const text = RG.cellText(cell);
        const value = isNumber(cell) ? String(exactValue(cell)) : text === "–" || text === "unknown" && cell.hasAttribute("align") ? "" : csvText(text);
        return mixed ? [value, isNumber(cell) ? csvText(cell.dataset.unit ?? unit) : ""] : [value];
      };
      const heading = columns.flatMap(({ titles }) => titles.map(csvText));
      const lines = [...this.body.rows].filter((row) => !row.hidden).map((row) => [...row.cells].flatMap(fields));
      // Without the byte order mark Excel does not read UTF-8.
      return `\ufeff${[heading, ...lines].map((fields) => fields.join(",")).join("\r\n")}\r\n`;
    }
  }

  RG.tables = new Map();
  RG.onReady(() => {
    for (const figure of document.querySelectorAll("figure.table")) {
      if (figure.querySelector("tbody")) RG.tables.set(figure, new Table(figure));
    }
  });
})();
