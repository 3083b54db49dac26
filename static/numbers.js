// Numbers as reportgen/core/units.py writes them, from its own tables of units.
(() => {
  const formats = [];
  RG.fixed = (value, decimals) =>
    (formats[decimals] ??= new Intl.NumberFormat("en-US", {
      maximumFractionDigits: decimals,
      roundingMode: "halfEven",
    })).format(value);

  const threeDigits = (value) => (Math.abs(value) >= 99.95 ? RG.fixed(value, 0) : String(Number(value.toPrecision(3))));

  RG.human = (value, unit = "count") => {
    if (!Number.isFinite(value)) return "unknown";
    if (unit === "address") return `0x${Math.floor(value).toString(16).toUpperCase()}`;
    if (unit === "index") return String(Math.floor(value));
    const size = Math.abs(value);
    const scale = RG.units.scales[unit];
    if (scale) {
      const fallback = value ? scale[0] : scale.find(([factor]) => factor === 1);
      const [factor, name] = scale.findLast(([step]) => size >= step * 0.9995) ?? fallback;
      return `${threeDigits(value / factor)} ${name}`;
    }
    if (unit === "percent") return value > 0 && value < 0.005 ? "<0.01%" : `${RG.fixed(value, size < 1 ? 2 : 1)}%`;
    const suffix = RG.units.suffixes[unit] ?? (unit ? ` ${unit}` : "");
    if (size < 1e7) return threeDigits(value) + suffix;
    const [factor, name] = [[1e12, "T"], [1e9, "G"], [1e6, "M"]].find(([step]) => size >= step);
    return `${threeDigits(value / factor)} ${name}${suffix}`;
  };
})();
