// A painter shows a view {x0, x1, y0, y1} of a picture, in shares of the whole, and says what lies where.
// charts.js gives them all the same controls.
(() => {
  const markOf = (element) => {
    const tip = RG.tipOf(element);
    const { pick } = element.closest("[data-pick]")?.dataset ?? {};
    return tip || pick ? { tip, pick } : null;
  };

  // Those of static/sections/, by the `type` of a chart's zoom data. Each has a static create(picture, data).
  RG.painters = {};

  // Magnifies the picture as it is.
  RG.PicturePainter = class {
    zoomsY = true;
    smallestX = 1 / 64;
    smallestY = 1 / 64;

    constructor(picture) {
      const [width, height] = ["width", "height"].map((side) => Number(picture.getAttribute(side)));
      this.picture = picture;
      this.size = { width, height };
      this.area = { x: 0, y: 0, width, height };
    }

    draw({ x0, x1, y0, y1 }) {
      const { width, height } = this.size;
      this.picture.setAttribute("viewBox", [x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height].join(" "));
    }

    // What is under the pointer: its element, and its place in shares of the whole.
    markAt(element) {
      return markOf(element);
    }

    // The marks in view, for the keyboard to step through. Each can say where it is on the screen.
    marksIn() {
      const frame = this.picture.getBoundingClientRect();
      const inView = (box) => box.right >= frame.left && box.left <= frame.right && box.bottom >= frame.top && box.top <= frame.bottom;
      return [...this.picture.querySelectorAll("title, desc")]
        .map((tip) => tip.parentNode)
        .filter((element) => inView(element.getBoundingClientRect()))
        .map((element) => ({ ...markOf(element), box: () => element.getBoundingClientRect() }));
    }

    names() {
      return [...this.picture.querySelectorAll("title, desc")].map((tip) => tip.textContent.split("\n", 1)[0]);
    }
  };

  // Stretches the shapes between two axes, moves what is pinned, and redraws the ticks.
  RG.PlotPainter = class extends RG.PicturePainter {
    constructor(picture, data) {
      super(picture);
      this.area = JSON.parse(picture.dataset.plot);
      this.zoomsY = this.area.zoom === "xy";
      this.zoomsApart = true;
      this.smallestX = this.smallestY = 1 / 1000;
      this.series = data?.series;
      this.shapes = picture.querySelector(".shapes");
      this.pins = [...picture.querySelectorAll(".pins > g")].map((pin) => {
        // Its place in the whole plot, which a painter before this one may have moved it from.
        const [x, y] = (pin.dataset.home ??= pin.getAttribute("transform")).match(/-?[\d.]+/g).map(Number);
        return { pin, x, y, follows: pin.dataset.follows ?? "xy" };
      });
    }

    draw(view) {
      const { width, height } = this.area;
      const [spanX, spanY] = [view.x1 - view.x0, view.y1 - view.y0];
      for (const { pin, x, y, follows } of this.pins) {
        const left = follows.includes("x") ? (x - view.x0 * width) / spanX : x;
        const top = follows.includes("y") ? (y - view.y0 * height) / spanY : y;
        pin.setAttribute("transform", `translate(${left} ${top})`);
      }
      RG.drawTicks(this.picture, this.area, view, this.xTicks);
      this.drawShapes(view);
    }

    drawShapes({ x0, x1, y0, y1 }) {
      const { width, height } = this.area;
      this.shapes.setAttribute("viewBox", [x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height].join(" "));
    }

    markAt(element, place) {
      return markOf(element) ?? (this.series && place ? this.readout(RG.valueAt(this.area.xAxis, place.x)) : null);
    }

    readout(x) {
      const { xAxis, yAxis } = this.area;
      let at = x;
      const lines = this.series.map(([label, xs, ys, stepped]) => {
        let index = Math.max(0, xs.findLastIndex((value) => value <= x));
        if (!stepped && index + 1 < xs.length && xs[index + 1] - x < x - xs[index]) index++;
        if (!stepped) at = xs[index];
        return `${label ? `${label}: ` : ""}${RG.human(ys[index], yAxis.unit)}`;
      });
      return { tip: [`${xAxis.label} ${RG.human(at, xAxis.unit)}`.trim(), ...lines].join("\n") };
    }

    marksIn(view) {
      const [xAxis] = RG.axesIn(this.area, view);
      const vertices = (this.series?.[0][1] ?? []).filter((x) => x >= xAxis.low && x <= xAxis.high);
      const along = vertices.map((x) => ({
        ...this.readout(x),
        box: () => this.screenBox(RG.shareOf(xAxis, x) * this.area.width, 0, 0, 0),
      }));
      return [...super.marksIn(), ...along];
    }

    // From the plot's own pixels to the screen's.
    screenBox(x, y, width, height) {
      const frame = this.picture.getBoundingClientRect();
      const scale = frame.width / this.size.width;
      return new DOMRect(frame.left + (this.area.x + x) * scale, frame.top + (this.area.y + y) * scale, width * scale, height * scale);
    }
  };
})();
