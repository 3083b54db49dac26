// What happens at the end of a finding's link: the row or ring is marked and zoomed to, with the finding beside it.
(() => {
  // As in reportgen/renderers/rings.py.
  const SMALLEST = 22;
  const MARGIN = 3;
  const SPAN_AROUND_A_POINT = 0.4;
  const GAP = 16;
  let panel;

  // A ring's area, in shares of the whole plot.
  const sharesOf = (ring, plot) => {
    const [x, y, width, height] = ring.dataset.area.split(" ").map(Number);
    const [x0, y0] = [(x - plot.x) / plot.width, (y - plot.y) / plot.height];
    return { x0, x1: x0 + width / plot.width, y0, y1: y0 + height / plot.height };
  };

  RG.moveRings = (picture, plot, view) => {
    const edges = (low, high, from, to, start, length) => {
      const [first, last] = [low, high].map((share) => ((share - from) / (to - from)) * length);
      const half = Math.max((last - first) / 2 + MARGIN, SMALLEST / 2);
      const middle = (first + last) / 2;
      const inView = last >= 0 && first <= length;
      return inView && [start + Math.max(middle - half, -MARGIN), start + Math.min(middle + half, length + MARGIN)];
    };
    for (const ring of picture.querySelectorAll(".ring")) {
      const { x0, x1, y0, y1 } = sharesOf(ring, plot);
      const across = edges(x0, x1, view.x0, view.x1, plot.x, plot.width);
      const down = edges(y0, y1, view.y0, view.y1, plot.y, plot.height);
      ring.setAttribute("visibility", across && down ? "visible" : "hidden");
      if (!across || !down) continue;
      const outline = { x: across[0], y: down[0], width: across[1] - across[0], height: down[1] - down[0] };
      for (const rect of ring.querySelectorAll("rect")) for (const name in outline) rect.setAttribute(name, outline[name]);
      const label = ring.querySelector("text");
      if (!label) continue;
      const half = (label.textContent.length * RG.CHARACTER_WIDTH) / 2 + 4;
      label.setAttribute("x", Math.min(Math.max((across[0] + across[1]) / 2, half), plot.x + plot.width - half));
      label.setAttribute("y", down[0] >= 18 ? down[0] - 6 : Math.min(down[1] + 15, plot.y + plot.height - 6));
    }
  };

  const viewAround = ({ x0, x1, y0, y1 }) => {
    const widened = (low, high) => {
      const span = high > low ? (high - low) * (high - low > 0.1 ? 1.6 : 6) : SPAN_AROUND_A_POINT;
      return [(low + high - span) / 2, (low + high + span) / 2];
    };
    const [[left, right], [top, bottom]] = [widened(x0, x1), widened(y0, y1)];
    return { x0: left, x1: right, y0: top, y1: bottom };
  };

  const aimAtRing = async (line, zoom) => {
    const chart = await RG.charts.get(line.closest("figure")).ready();
    const number = [...line.classList].find((name) => /^n\d+$/.test(name));
    const rings = chart.figure.querySelectorAll(`.ring.${number}`);
    chart.figure.classList.add("aiming");
    for (const ring of rings) ring.classList.add("aimed");
    if (!rings.length || !zoom) return;
    if (chart.zooms && chart.picture.dataset.plot) chart.show(viewAround(sharesOf(rings[0], chart.painter.area)), true);
  };

  // Scrolls so that a mark or its ring is clear of the finding's panel, with as much of what leads up to it as fits.
  RG.frame = (mark) => {
    const shown = mark.closest("figure")?.querySelector(".ring.aimed") ?? mark.closest("tr") ?? mark;
    shown.scrollIntoView({ block: "nearest", inline: shown.matches("tr") ? "start" : "center" });
    const { top, bottom } = shown.getBoundingClientRect();
    const room = (panel?.isConnected ? panel.getBoundingClientRect().top : innerHeight) - GAP;
    const starts = [".block", ".card", ".fold", "figure"].map((around) => mark.closest(around)?.getBoundingClientRect().top);
    const fitting = [...starts, mark.getBoundingClientRect().top].filter((start) => bottom - start + GAP <= room);
    scrollBy(0, fitting.length ? Math.min(...fitting) - GAP : top - Math.max((room - bottom + top) / 2, GAP));
    // A browser that opens the address scrolls to the mark once more, after this.
    mark.style.scrollMarginTop = `${mark.getBoundingClientRect().top}px`;
  };

  const showFinding = (link) => {
    // An action leads to the evidence of a finding, whose whole message says more there than the action's.
    const same = [...document.querySelectorAll(".finding .to-evidence")].find((each) => each.getAttribute("href") === link.getAttribute("href"));
    const [origin, finding] = [link.closest("li"), link.closest(".finding") ?? (same ?? link).closest("li")];
    const message = finding.querySelector("p").cloneNode(true);
    message.tabIndex = 0;
    const tone = `following ${finding.className.replace("finding", "")}`;
    const back = RG.button("Back", "Back to the finding", () => RG.goBack(origin));
    panel = RG.html("aside", { class: tone, "aria-label": "The finding" }, message, back, RG.button("✕", "Close", () => panel.remove()));
    document.body.append(panel);
  };

  // Marks what a link led to, and no longer what the one before did. `link` is the one that was followed, if known.
  RG.aim = async (target, { link, zoom = true } = {}) => {
    for (const element of document.querySelectorAll(".aimed, .aiming")) element.classList.remove("aimed", "aiming");
    panel?.remove();
    if (!target) return;
    target.classList.add("aimed");
    const isMark = target.matches(".evidence");
    link ??= isMark && [...document.querySelectorAll(".to-evidence")].find((each) => each.getAttribute("href") === `#${target.id}`);
    if (link && link.matches(".to-evidence")) showFinding(link);
    if (isMark) target.closest("tr")?.classList.add("aimed");
    if (target.matches("figure.chart > p.evidence")) await aimAtRing(target, zoom);
  };

  document.addEventListener("keydown", ({ key }) => key === "Escape" && panel?.remove());
})();
