// The controls that all charts share: zoom, pan, reset, hover, keyboard, finding and saving as SVG.
(() => {
  const WHOLE = { x0: 0, x1: 1, y0: 0, y1: 1 };
  const ZOOM_KEYS = "The wheel or + and − zoom, dragging or the arrow keys pan, 0 resets.";
  const MARK_KEYS = "N and P step through the marks, Enter chooses one.";
  // As in components.css.
  const SMALL_FOR_WIDE = matchMedia("screen and (max-width: 900px)");
  const SMALL_FOR_MEDIUM = matchMedia("screen and (max-width: 560px)");
  // A wheel that was scrolling the page a moment ago goes on scrolling it.
  const SCROLL_PAUSE_MS = 350;
  let scrolledAt = -Infinity;
  addEventListener("wheel", (event) => event.defaultPrevented || (scrolledAt = event.timeStamp), { passive: true });

  const clamped = (low, high, smallest) => {
    const span = Math.min(Math.max(high - low, smallest), 1);
    const start = Math.min(Math.max((low + high - span) / 2, 0), 1 - span);
    return [start, start + span];
  };

  // What the narrow picture leaves out to keep the page small. See reportgen/renderers/narrow.py.
  const borrow = (narrow, wide) => {
    const [tips, groups] = ["title, desc", "[data-extent]"].map((selector) => wide.querySelectorAll(selector));
    for (const tip of narrow.querySelectorAll("[data-tip]")) tip.textContent = tips[tip.dataset.tip].textContent;
    narrow.querySelectorAll("[data-extent]").forEach((group, index) => {
      const [own, other] = [group, groups[index]].map(({ dataset }) => dataset.extent.split(" "));
      group.setAttribute("transform", `scale(${own[0] / other[0]} ${own[1] / other[1]})`);
      group.replaceChildren(...groups[index].cloneNode(true).children);
    });
  };

  class Chart {
    view = WHOLE;
    cursor = -1;

    constructor(figure) {
      this.figure = figure;
      this.canvas = figure.querySelector(".canvas");
      this.pictures = [...figure.querySelectorAll(".picture")];
      [this.picture] = this.pictures;
      this.zooms = !("still" in figure.dataset);
      this.packed = figure.querySelector(".zoom-data");
      this.canvas.setAttribute("role", "group");
      this.canvas.setAttribute("aria-label", `Chart. ${this.zooms ? `${ZOOM_KEYS} ` : ""}${MARK_KEYS}`);
      RG.onValue(figure.id, async (text = "") => {
        const [x0, x1, y0, y1] = text.split(",").map(Number);
        (await this.ready()).showAlone([x0, x1, y0, y1].every(Number.isFinite) ? { x0, x1, y0, y1 } : WHOLE);
      });
      if (this.packed && this.picture.dataset.kind === "gantt") this.bars = new RG.BarChoice(this);
      this.addTools();
      this.listen();
      if (this.pictures.length > 1) this.followScreen();
    }

    // Of a chart's two pictures, only the one that fits the screen stays in the page.
    followScreen() {
      const [wide, narrow] = this.pictures;
      const holder = narrow.parentNode;
      const small = this.figure.matches(".from-wide") ? SMALL_FOR_WIDE : SMALL_FOR_MEDIUM;
      const place = () => {
        this.picture = small.matches ? narrow : wide;
        holder.hidden = false;
        const [shown, other] = small.matches ? [holder, wide] : [wide, holder];
        other.remove();
        if (!shown.isConnected) this.canvas.append(shown);
        if (small.matches) borrow(narrow, wide);
      };
      place();
      small.addEventListener("change", async () => {
        place();
        const wasDrawn = Boolean(this.loading);
        this.loading = null;
        RG.choose(this.figure);
        if (!wasDrawn) return;
        (await this.ready()).draw();
        this.bars?.show();
      });
    }

    // Data is unpacked on first use, so that a page of many charts opens at once.
    ready() {
      return (this.loading ??= (async () => {
        const data = this.packed && (await (this.data ??= RG.unpack(this.packed)));
        const { plot, kind } = this.picture.dataset;
        const Painter = data?.type === "gantt" ? RG.GanttPainter : plot && !kind ? RG.PlotPainter : RG.PicturePainter;
        this.painter = (await RG.painters[data?.type]?.create(this.picture, data)) ?? new Painter(this.picture, data);
        return this;
      })());
    }

    get zoomed() {
      return this.view.x1 - this.view.x0 < 1 || this.view.y1 - this.view.y0 < 1;
    }

    // Charts with the same `data-together`, such as the timelines of ranks, share one view.
    show(view, atOnce = false) {
      this.showAlone(view, atOnce, this.figure);
      const { together } = this.figure.dataset;
      for (const [figure, other] of together ? RG.charts : []) {
        if (other !== this && figure.dataset.together === together) other.ready().then(() => other.showAlone(this.view));
      }
    }

    showAlone(view, atOnce = false, place = null) {
      if (!this.zooms) return;
      const { painter } = this;
      const [x0, x1] = clamped(view.x0, view.x1, painter.smallestX);
      const [y0, y1] = painter.zoomsY ? clamped(view.y0, view.y1, painter.smallestY) : [0, 1];
      this.view = { x0, x1, y0, y1 };
      [this.marks, this.cursor] = [null, -1];
      this.figure.classList.toggle("zoomed", this.zoomed);
      if (atOnce) this.draw();
      else this.frame ??= requestAnimationFrame(() => this.draw());
      RG.keep(this.figure.id, this.zoomed ? [x0, x1, y0, y1].map((edge) => Number(edge.toFixed(13))).join(",") : "", place);
    }

    draw() {
      this.frame = null;
      this.painter.draw(this.view);
      if (this.picture.dataset.plot) RG.moveRings(this.picture, this.painter.area, this.view);
      for (const remark of this.painter.remark ? this.figure.querySelectorAll(".remark") : []) remark.textContent = this.painter.remark();
    }

    zoom(factorX, factorY = factorX, at = null) {
      const { x0, x1, y0, y1 } = this.view;
      const { x, y } = at ?? { x: (x0 + x1) / 2, y: (y0 + y1) / 2 };
      const across = Math.max(factorX, this.painter.smallestX / (x1 - x0));
      const down = Math.max(factorY, this.painter.smallestY / (y1 - y0));
      this.show({ x0: x + (x0 - x) * across, x1: x + (x1 - x) * across, y0: y + (y0 - y) * down, y1: y + (y1 - y) * down });
    }

    // By shares of what is in view.
    pan(right, down, { x0, x1, y0, y1 } = this.view) {
      const [x, y] = [right * (x1 - x0), down * (y1 - y0)];
      this.show({ x0: x0 + x, x1: x1 + x, y0: y0 + y, y1: y1 + y });
    }

    // Where the pointer is, in shares of the plot area.
    inArea({ clientX, clientY }) {
      const { area, size } = this.painter;
      const frame = this.picture.getBoundingClientRect();
      const scale = frame.width / size.width;
      return { x: ((clientX - frame.left) / scale - area.x) / area.width, y: ((clientY - frame.top) / scale - area.y) / area.height };
    }

    // Where the pointer is, in shares of the whole; null outside the plot area.
    placeOf(event) {
      const { x, y } = this.inArea(event);
      const { x0, x1, y0, y1 } = this.view;
      return x < 0 || x > 1 || y < 0 || y > 1 ? null : { x: x0 + x * (x1 - x0), y: y0 + y * (y1 - y0) };
    }

    markUnder(event) {
      return this.painter?.markAt(event.target, this.placeOf(event));
    }

    choose(mark) {
      if (mark?.href) location.assign(mark.href);
      else if (this.bars) this.bars.choose(mark?.bar ?? -1);
      else RG.pick(this.figure, mark?.pick ?? "");
    }

    // To the bar under the pointer, or by half where that bar fills the view already.
    zoomAt(event) {
      const around = this.markUnder(event)?.around?.();
      const share = (low, high) => (around[high] - around[low]) / (this.view[high] - this.view[low]);
      if (around && (share("x0", "x1") < 0.9 || (this.painter.zoomsY && share("y0", "y1") < 0.9))) this.show(around);
      else this.zoom(0.5, 0.5, this.placeOf(event));
    }

    listen() {
      const { canvas } = this;
      for (const type of ["pointerenter", "focusin"]) this.figure.addEventListener(type, () => this.ready());
      canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
      canvas.addEventListener("pointerdown", (event) => {
        this.dragged = false;
        this.grip = this.painter && event.button === 0 && this.zoomed ? { ...this.inArea(event), view: this.view } : null;
      });
      canvas.addEventListener("pointermove", (event) => this.onMove(event));
      canvas.addEventListener("pointerleave", RG.hideTip);
      canvas.addEventListener("click", async (event) => {
        if (this.dragged) return;
        await this.ready();
        // Not `dblclick`, which is lost when the first click has redrawn what lies under the pointer.
        if (event.detail === 2 && this.zooms) return this.zoomAt(event);
        this.hover(event);
        this.choose(this.markUnder(event));
      });
      canvas.addEventListener("keydown", (event) => this.onKey(event));
      canvas.addEventListener("blur", RG.hideTip);
    }

    onWheel(event) {
      const delta = (event.deltaY || (event.shiftKey ? event.deltaX : 0)) * (event.deltaMode ? 30 : 1);
      const meant = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
      const scrolling = event.timeStamp - scrolledAt < SCROLL_PAUSE_MS || (delta > 0 && !this.zoomed);
      if (!this.painter || !this.zooms || (!meant && (scrolling || Math.abs(event.deltaX) > Math.abs(delta)))) return;
      event.preventDefault();
      RG.hideTip();
      const factor = Math.exp(Math.max(-1, Math.min(1, delta / 300)));
      const apart = this.painter.zoomsApart;
      this.zoom(apart && event.altKey ? 1 : factor, apart && event.shiftKey ? 1 : factor, this.placeOf(event));
    }

    onMove(event) {
      if (!this.grip || !(event.buttons & 1)) return this.hover(event);
      const { x, y } = this.inArea(event);
      const [right, down] = [this.grip.x - x, this.grip.y - y];
      if (!this.dragged && Math.hypot(right * this.painter.area.width, down * this.painter.area.height) < 4) return;
      this.dragged = true;
      this.canvas.setPointerCapture(event.pointerId);
      RG.hideTip();
      this.pan(right, down, this.grip.view);
    }

    hover(event) {
      const tip = this.markUnder(event)?.tip;
      if (tip) RG.showTip(tip, event.clientX, event.clientY);
      else RG.hideTip();
    }

    onKey(event) {
      const pans = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, -0.2], ArrowDown: [0, 0.2] };
      const action = {
        "+": () => this.zoom(0.5),
        "=": () => this.zoom(0.5),
        "-": () => this.zoom(2),
        0: () => this.show(WHOLE),
        n: () => this.step(1),
        p: () => this.step(-1),
        Enter: () => this.choose(this.marks?.[this.cursor]),
      }[event.key] ?? (this.zoomed && pans[event.key] && (() => this.pan(...pans[event.key])));
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.ready().then(action);
    }

    step(by) {
      this.marks ??= this.painter.marksIn(this.view);
      if (!this.marks.length) return;
      this.cursor = (Math.max(this.cursor, by < 0 ? 0 : -1) + by + this.marks.length) % this.marks.length;
      const mark = this.marks[this.cursor];
      const { left, top, width, height } = mark.box();
      RG.showTip(mark.tip, left + width / 2, top + height / 2);
    }

    addTools() {
      const action = (text, label, run) => RG.button(text, label, () => this.ready().then(run));
      const ways = [action("Reset", "Show the whole chart", () => this.show(WHOLE)), action("−", "Zoom out", () => this.zoom(2))];
      const whenZoomed = RG.html("span", { class: "when-zoomed" }, ...ways);
      RG.addTools(
        this.figure,
        this.bars?.tally,
        this.bars?.finder,
        ...(this.zooms ? [whenZoomed, action("+", `Zoom in. ${ZOOM_KEYS}`, () => this.zoom(0.5))] : []),
        action("SVG", "Save what is in view as SVG", () => RG.download(`${this.figure.id}.svg`, "image/svg+xml", this.asFile())),
      );
    }

    // On white, with its legend, as a file has no page around it.
    asFile() {
      const { width, height } = this.painter.size;
      const copy = this.picture.cloneNode(true);
      const legend = [];
      let [x, y] = [4, height + 18];
      for (const entry of this.figure.querySelectorAll(".legend > span")) {
        const label = entry.textContent.trim();
        const room = label.length * RG.CHARACTER_WIDTH + 30;
        if (x > 4 && x + room > width) [x, y] = [4, y + 18];
        legend.push(RG.svg("g", { transform: `translate(${x} ${y - 9})` }, entry.querySelector("rect").cloneNode()), RG.svg("text", { x: x + 14, y }, label));
        x += room;
      }
      const size = { width, height: legend.length ? y + 8 : height };
      const text = { color: "#171c24", "font-family": "sans-serif", "font-size": 12 };
      const file = RG.svg("svg", { ...size, ...text }, RG.svg("rect", { ...size, fill: "#fff" }), copy, ...legend);
      return new XMLSerializer().serializeToString(file);
    }
  }

  RG.charts = new Map();
  RG.onReady(() => {
    for (const figure of document.querySelectorAll("figure.chart")) {
      if (figure.querySelector(".picture")) RG.charts.set(figure, new Chart(figure));
    }
  });
})();
