// A trend's x axis counts runs. This names them by date, and lets a point lead to its report.
(() => {
  const DATES = 2.6;
  const unpacked = new Map();

  RG.painters.trend = class extends RG.PlotPainter {
    static async create(picture, data) {
      const packed = picture.closest(".section").querySelector(".runs-data");
      if (!unpacked.has(packed)) unpacked.set(packed, RG.unpack(packed));
      return Object.assign(new this(picture, data), { runs: await unpacked.get(packed) });
    }

    constructor(picture, { values }) {
      super(picture);
      this.values = values;
      this.smallestX = Math.min(1, 4 / values.length);
    }

    // By the rule of date_ticks in reportgen/renderers/trend.py.
    xTicks = ({ low, high }) => {
      const [first, last] = [Math.max(0, Math.ceil(low)), Math.min(this.runs.length - 1, Math.floor(high))];
      const stride = Math.max(1, Math.ceil((last - first + 1) / DATES));
      const ticks = [];
      for (let index = last - Math.floor(stride / 4); index >= first; index -= stride) ticks.push([index, this.runs[index][0]]);
      return ticks;
    };

    runAt(index) {
      const [, about, href] = this.runs[index];
      const value = this.values[index];
      return { tip: `${value === null ? "Not measured" : RG.human(value, this.area.yAxis.unit)}\n${about}`, href };
    }

    markAt(element, place) {
      if (!place) return null;
      return this.runAt(Math.min(Math.max(Math.round(RG.valueAt(this.area.xAxis, place.x)), 0), this.runs.length - 1));
    }

    marksIn(view) {
      const [xAxis] = RG.axesIn(this.area, view);
      return [...this.runs.keys()]
        .filter((index) => index >= xAxis.low && index <= xAxis.high)
        .map((index) => ({ ...this.runAt(index), box: () => this.screenBox(RG.shareOf(xAxis, index) * this.area.width, 0, 0, 0) }));
    }

    names() {
      return [];
    }
  };

  RG.onReady(() => {
    document.querySelector(".search input").placeholder = "Search runs and commits  ( / )";
  });
})();
