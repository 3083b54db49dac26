// The ticks of a zoomed plot, by the rules of reportgen/renderers/axes.py.
(() => {
  const SPACING_X = 115;
  const SPACING_Y = 44;
  const FEWEST_X = 3.2;
  const LONGEST_UNIT = 12;
  RG.CHARACTER_WIDTH = 7;

  RG.valueAt = ({ low, high, log }, share) => (log ? low * (high / low) ** share : low + (high - low) * share);
  RG.shareOf = ({ low, high, log }, value) =>
    log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low);

  const stepFor = (least, unit) => {
    if (unit === "bytes" || unit === "address") return 2 ** Math.max(0, Math.ceil(Math.log2(least)));
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor >= least * (1 - 1e-9));
    return unit === "count" || unit === "index" ? Math.max(step, 1) : step;
  };

  const tickText = (value, step, { low, high, unit }) => {
    if (unit === "address" || unit === "index") return RG.human(value, unit);
    if (value === 0) return "0";
    const scale = RG.units.scales[unit]?.findLast(([size]) => size <= Math.max(Math.abs(low), Math.abs(high)));
    const own = !RG.units.scales[unit] && unit.length <= LONGEST_UNIT ? ` ${unit}`.trimEnd() : "";
    const suffix = scale ? ` ${scale[1]}` : unit === "flops/byte" ? "" : (RG.units.suffixes[unit] ?? own);
    const factor = scale?.[0] ?? 1;
    const decimals = Math.max(0, Math.ceil(-Math.log10(step / factor) - 1e-9)) + (unit === "bytes" ? 2 : 0);
    return RG.fixed(value / factor, Math.min(decimals, 15)) + suffix;
  };

  const range = (first, last) => Array.from({ length: Math.max(0, last - first + 1) }, (_, index) => first + index);

  RG.ticks = (axis, most) => {
    const { low, high, unit, log } = axis;
    if (log && high / low >= 5) {
      const factors = high / low >= 30 ? [1] : [1, 2, 5];
      const values = range(Math.floor(Math.log10(low)), Math.floor(Math.log10(high)))
        .flatMap((power) => factors.map((factor) => factor * 10 ** power))
        .filter((value) => value >= low * (1 - 1e-9) && value <= high * (1 + 1e-9));
      const every = Math.ceil(values.length / (most + 1.5));
      return values.filter((_, index) => index % every === 0).map((value) => [value, RG.human(value, unit === "flops/byte" ? "count" : unit)]);
    }
    const step = stepFor((high - low) / Math.max(most, 2), unit);
    const values = range(Math.ceil(low / step), Math.floor(high / step + 1e-9)).map((index) => index * step);
    return values.map((value) => [value, tickText(value, step, axis)]);
  };

  // The axes that a view shows. Its y runs downwards, like the screen's.
  RG.axesIn = ({ xAxis, yAxis }, view) => [
    { ...xAxis, low: RG.valueAt(xAxis, view.x0), high: RG.valueAt(xAxis, view.x1) },
    yAxis && { ...yAxis, low: RG.valueAt(yAxis, 1 - view.y1), high: RG.valueAt(yAxis, 1 - view.y0) },
  ];

  RG.drawTicks = (picture, plot, view, xTicks = RG.ticks) => {
    const [xAxis, yAxis] = RG.axesIn(plot, view);
    const bottom = plot.y + plot.height;
    const label = (text, x, y, anchor) => RG.svg("text", { x, y: y + 4.2, "text-anchor": anchor, opacity: 0.75 }, text);
    const labels = [];
    let grid = "";
    for (const [value, text] of xTicks(xAxis, Math.max(plot.width / SPACING_X, FEWEST_X))) {
      const x = plot.x + RG.shareOf(xAxis, value) * plot.width;
      const half = (text.length * RG.CHARACTER_WIDTH) / 2 + 4;
      grid += `M${x} ${plot.y}V${bottom + 4}`;
      labels.push(label(text, Math.min(Math.max(x, half), picture.viewBox.baseVal.width - half), bottom + 15, "middle"));
    }
    for (const [value, text] of yAxis ? RG.ticks(yAxis, plot.height / SPACING_Y) : []) {
      const y = bottom - RG.shareOf(yAxis, value) * plot.height;
      grid += `M${plot.x - 4} ${y}h${plot.width + 4}`;
      labels.push(label(text, plot.x - 8, y, "end"));
    }
    const lines = RG.svg("path", { d: grid, stroke: "currentColor", "stroke-opacity": 0.12, fill: "none" });
    picture.querySelector(".ticks").replaceChildren(lines, ...labels);
  };
})();
