// Redraws a Gantt chart from all of its bars for each view, by the rule of reportgen/renderers/gantt.py.
(() => {
  const NARROWEST_BAR = 4;
  const MOST_LABELS = 400;
  const MOST_ALONE = 3000;
  const REACH = 3;
  const LARGE_BAR = 0.05;
  const MOST_NAMED = 3;

  const fitted = (name, width) => {
    const wide = /[\u2e80-\uffff]/.test(name) ? 2 : 1;
    const room = Math.floor(width / (RG.CHARACTER_WIDTH * wide));
    if (name.length <= room) return name;
    const tail = Math.floor((room - 1) / 4);
    return room < 5 ? "" : `${name.slice(0, room - 1 - tail)}…${name.slice(name.length - tail)}`;
  };
  const outline = (left, top, width, height) => `M${left.toFixed(1)} ${top.toFixed(1)}h${width.toFixed(1)}v${height.toFixed(1)}h${(-width).toFixed(1)}z`;
  const parted = (size) => (size >= NARROWEST_BAR ? size - 1 : Math.max(size, 1));

  RG.GanttPainter = class extends RG.PlotPainter {
    constructor(picture, data) {
      super(picture);
      const { xAxis, yAxis, height } = this.area;
      const count = data.gaps.length;
      const rowTops = picture.dataset.rows?.split(" ").map(Number);
      this.data = data;
      // Every edge as a share of the whole plot.
      [this.left, this.right, this.top, this.bottom, this.starts] = [0, 1, 2, 3, 4].map(() => new Float64Array(count));
      for (let bar = 0, start = 0; bar < count; bar++) {
        start += data.gaps[bar];
        this.starts[bar] = start;
        const [low, high] = [data.lows[bar], data.lows[bar] + data.heights[bar]];
        this.left[bar] = RG.shareOf(xAxis, start / data.scale);
        this.right[bar] = RG.shareOf(xAxis, (start + data.lengths[bar]) / data.scale);
        this.top[bar] = yAxis ? 1 - RG.shareOf(yAxis, high) : rowTops[low] / height;
        this.bottom[bar] = yAxis ? 1 - RG.shareOf(yAxis, low) : (rowTops[high - 1] + data.rowHeight) / height;
        if (data.runs?.[bar]) this.top[bar] = this.bottom[bar] - data.runHeight / height;
      }
      this.smallestX = Math.min(1 / 4, Math.max(4 / data.scale / (xAxis.high - xAxis.low), 1e-11));
      this.smallestY = yAxis ? Math.min(1 / 4, 64 / (yAxis.high - yAxis.low)) : 1;
      this.rowTops = rowTops;
      this.lit = null;
      this.chosen = -1;
      this.view = { x0: 0, x1: 1, y0: 0, y1: 1 };
    }

    get causes() {
      return this.data.causeLanes && (this.knownCauses ??= new RG.Causes(this.data, this.starts));
    }

    has(bar) {
      return Number.isInteger(bar) && bar >= 0 && bar < this.left.length;
    }

    text(column, bar) {
      return this.data.texts[this.data[column][bar]];
    }

    // Calls back with the edges, in pixels and cut to the plot, of each bar in view.
    eachInView(visit) {
      const { x0, x1, y0, y1 } = this.view;
      const { width, height } = this.area;
      const [across, down] = [width / (x1 - x0), height / (y1 - y0)];
      const { left, right, top, bottom } = this;
      for (let bar = 0; bar < left.length; bar++) {
        if (right[bar] < x0 || left[bar] > x1 || bottom[bar] < y0 || top[bar] > y1) continue;
        visit(
          bar,
          Math.max((left[bar] - x0) * across, 0),
          Math.min((right[bar] - x0) * across, width),
          Math.max((top[bar] - y0) * down, 0),
          Math.min((bottom[bar] - y0) * down, height),
        );
      }
    }

    drawShapes(view) {
      this.view = view;
      const { kinds, colours } = this.data;
      // For each kind: its sparse runs, its solid shapes and its lit ones.
      const paths = colours.map(() => [[], [], []]);
      const runs = new Map();
      const named = [];
      let alone = 0;
      [this.inView, this.merged] = [0, 0];
      const close = (run) => {
        if (run.bars > 1) this.merged += run.bars;
        const width = Math.max(run.right - run.left, 1);
        paths[run.kind][run.lit ? 2 : Number(run.busy >= width / 2)].push(outline(run.left, run.top, width, run.height));
      };
      this.eachInView((bar, left, right, top, bottom) => {
        const [kind, lit, width] = [kinds[bar], this.lit?.[bar] ?? 0, right - left];
        this.inView++;
        if (width >= NARROWEST_BAR && bottom - top >= 2 && alone++ < MOST_ALONE) {
          paths[kind][1 + lit].push(outline(left, top, parted(width), parted(bottom - top)));
          if (width > 22 && bottom - top >= 13) named.push({ bar, left, width, middle: (top + bottom - 1) / 2, lit });
          return;
        }
        const [row, height] = [Math.floor(top), Math.max(Math.floor(bottom - top - 1), 1)];
        const key = ((row * 4096 + height) * 256 + kind) * 2 + lit;
        const run = runs.get(key);
        if (run && left - run.right <= 1) {
          run.right = Math.max(run.right, right);
          run.busy += width;
          run.bars++;
        } else {
          if (run) close(run);
          runs.set(key, { kind, lit, left, right, busy: width, top: row, height, bars: 1 });
        }
      });
      runs.forEach(close);

      const dim = this.lit ? 0.25 : 1;
      const layer = (level, opacity) =>
        paths.flatMap((levels, kind) =>
          levels[level].length ? RG.svg("path", { d: levels[level].join(""), fill: colours[kind][0], opacity }) : [],
        );
      this.shapes.replaceChildren(...layer(0, dim / 2), ...layer(1, dim), ...layer(2, 1), ...this.labels(named), ...this.choiceMarks());
    }

    remark() {
      const [merged, all] = [this.merged, this.inView].map((count) => RG.fixed(count, 0));
      const bars = `${all} ${this.data.noun}${this.inView === 1 ? "" : "s"}`;
      return this.merged ? `At this scale ${merged} of the ${bars} in view are merged with their neighbours.` : `${bars} in view, none merged.`;
    }

    // An outline around the chosen bar, and a line from each cause to its effect.
    choiceMarks() {
      if (this.chosen < 0) return [];
      const { x0, x1, y0, y1 } = this.view;
      const { width, height, xAxis } = this.area;
      const { scale, rowHeight } = this.data;
      const across = (share) => Math.min(Math.max(((share - x0) / (x1 - x0)) * width, -9), width + 9);
      const down = (share) => Math.min(Math.max(((share - y0) / (y1 - y0)) * height, -9), height + 9);
      const [left, top] = [across(this.left[this.chosen]), down(this.top[this.chosen])];
      const box = outline(left, top, Math.max(across(this.right[this.chosen]) - left, 2), Math.max(down(this.bottom[this.chosen]) - top - 1, 2));
      const lines = (this.joined?.lines ?? []).map(({ time, row, to }) => {
        const [from, end] = [across(RG.shareOf(xAxis, time / scale)), down(this.top[to])];
        return `M${from} ${this.rowTops[row] + rowHeight - 1}V${end - 5}H${across(this.left[to])}V${end}`;
      });
      const pen = { fill: "none", stroke: "currentColor", "stroke-width": 1.5, "pointer-events": "none" };
      return [RG.svg("path", { d: box, class: "outline", ...pen }), ...lines.map((d) => RG.svg("path", { d, class: "cause", ...pen }))];
    }

    labels(named) {
      const { kinds, colours } = this.data;
      const taken = [];
      named.sort((a, b) => b.lit - a.lit || kinds[b.bar] - kinds[a.bar] || b.width - a.width);
      return named.slice(0, MOST_LABELS).flatMap(({ bar, left, width, middle, lit }) => {
        const name = fitted(this.text("names", bar), width - 8);
        const right = left + name.length * RG.CHARACTER_WIDTH;
        if (!name || taken.some(([a, b, c]) => a < right && left < b && Math.abs(middle - c) < 13)) return [];
        taken.push([left, right, middle]);
        const fill = this.lit && !lit ? "currentColor" : colours[kinds[bar]][1];
        return RG.svg("text", { x: left + 4, y: middle + 4.2, fill, "font-size": 11 }, name);
      });
    }

    wholeName(bar) {
      return this.text("fulls", bar) || this.text("names", bar);
    }

    hoverLines(bar) {
      const [{ unit }, { scale, lengths }] = [this.area.xAxis, this.data];
      return this.text("tips", bar) || `${RG.human(lengths[bar] / scale, unit)}, from ${RG.human(this.starts[bar] / scale, unit)}`;
    }

    markOf(bar) {
      const keys = new Set(["lights", "keys"].flatMap((column) => RG.words(this.text(column, bar))));
      return { bar, tip: `${this.text("names", bar).slice(0, 400)}\n${this.hoverLines(bar)}`, pick: [...keys].join(" "), around: () => this.around(bar) };
    }

    // For the panel under the chart. `view` holds the bar, and all that a line joins it with.
    describe(bar) {
      const { texts, details, detailSets, scale, lengths, causeLeads, causeLanes, causeWords } = this.data;
      const { xAxis } = this.area;
      const pairs = (detailSets?.[details[bar]] ?? []).map((pair) => pair.map((index) => texts[index]));
      const { effects = [], lines = [] } = this.joined ?? {};
      const time = (ticks) => RG.human(ticks / scale, xAxis.unit);
      if (causeLanes?.[bar] >= 0) pairs.push([causeWords[0], time(causeLeads[bar])]);
      if (effects.length) pairs.push([causeWords[1], `${RG.fixed(effects.length, 0)}, taking ${time(effects.reduce((sum, each) => sum + lengths[each], 0))}`]);
      const longest = this.longest(effects.length ? effects : this.under(bar)).map(([name, { count, ticks }]) => `${time(ticks)}: ${name}${count > 1 ? ` ×${RG.fixed(count, 0)}` : ""}`);
      if (longest.length && effects.length !== 1) pairs.push([effects.length ? "The longest of them" : "The longest under it", longest.join("\n")]);
      const from = lines.reduce((least, line) => Math.min(least, RG.shareOf(xAxis, line.time / scale)), this.left[bar]);
      const to = effects.reduce((most, each) => Math.max(most, this.right[each]), this.right[bar]);
      const view = lines.length || effects.length ? { x0: from - (to - from) / 10, x1: to + (to - from) / 10, y0: 0, y1: 1 } : this.around(bar);
      return { name: this.wholeName(bar), lines: this.hoverLines(bar), details: pairs, view };
    }

    // The caused bars that lie under one in its lane, as a stream's kernels do under the mark of their step.
    under(bar) {
      const { lows, laneOfRow, causeLanes } = this.data;
      const isUnder = (other) => lows[other] > lows[bar] && laneOfRow[lows[other]] === laneOfRow[lows[bar]];
      const isWithin = (other) => this.left[other] >= this.left[bar] && this.left[other] < this.right[bar];
      return causeLanes ? [...this.left.keys()].filter((other) => causeLanes[other] >= 0 && isWithin(other) && isUnder(other)) : [];
    }

    // The names that take the most time among some bars, each with its count and time.
    longest(bars) {
      const sums = new Map();
      for (const bar of bars) {
        const { count = 0, ticks = 0 } = sums.get(this.text("names", bar)) ?? {};
        sums.set(this.text("names", bar), { count: count + 1, ticks: ticks + this.data.lengths[bar] });
      }
      return [...sums].sort(([, a], [, b]) => b.ticks - a.ticks).slice(0, MOST_NAMED);
    }

    isIn(bar, { x0, x1, y0, y1 }) {
      return this.right[bar] > x0 && this.left[bar] < x1 && this.bottom[bar] > y0 && this.top[bar] < y1;
    }

    markAt(element, place) {
      if (!place || element.closest(".pins > g")) return super.markAt(element);
      RG.tipOf(element);
      const { x0, x1, y0, y1 } = this.view;
      const [x, y] = [((place.x - x0) / (x1 - x0)) * this.area.width, ((place.y - y0) / (y1 - y0)) * this.area.height];
      let [best, least] = [-1, Infinity];
      this.eachInView((bar, left, right, top, bottom) => {
        const distance = Math.max(left - x, x - right, top - y, y - bottom, 0);
        // Of those under the pointer, the smallest: a larger one can be reached elsewhere.
        const score = distance * 1e7 + (right - left) * (bottom - top);
        if (distance <= REACH && score < least) [best, least] = [bar, score];
      });
      return best < 0 ? null : this.markOf(best);
    }

    marksIn() {
      const found = [];
      this.eachInView((...edges) => found.push(edges));
      const widest = found.sort((a, b) => b[2] - b[1] - (a[2] - a[1])).slice(0, 500);
      return widest
        .sort((a, b) => a[0] - b[0])
        .map(([bar, left, right, top, bottom]) => ({
          ...this.markOf(bar),
          box: () => this.screenBox(left, top, right - left, bottom - top),
        }));
    }

    // A view of one bar with its surroundings. A large bar gets little of them, or the view would hardly change.
    around(bar) {
      const [width, height] = [this.right[bar] - this.left[bar], this.bottom[bar] - this.top[bar]];
      const [marginX, marginY] = [width * (width > LARGE_BAR ? 0.05 : 1.5), height * (height > LARGE_BAR ? 0.5 : 4)];
      return { x0: this.left[bar] - marginX, x1: this.right[bar] + marginX, y0: this.top[bar] - marginY, y1: this.bottom[bar] + marginY };
    }

    names() {
      return [...new Set([...this.data.fulls, ...this.data.names])].map((index) => this.data.texts[index]);
    }

    // The bars whose name matches, the longest first. Where some have exactly that name, only those.
    named(sought) {
      const { names, fulls, texts, lengths } = this.data;
      const ratings = (this.lowerTexts ??= texts.map((text) => text.toLowerCase())).map((text) => RG.match(text, sought));
      const rated = names.map((name, bar) => Math.max(ratings[name], ratings[fulls[bar]]));
      const best = rated.reduce((most, rating) => Math.max(most, rating), 1);
      return [...rated.keys()].filter((bar) => rated[bar] === best).sort((a, b) => lengths[b] - lengths[a]);
    }

    keyed(keys) {
      const has = new Map([...new Set(this.data.keys)].map((text) => [text, RG.words(this.data.texts[text]).some((key) => keys.has(key))]));
      return [...this.left.keys()].filter((bar) => has.get(this.data.keys[bar]));
    }

    // Lights `bars` with all that they gave rise to, or `only` them. A chosen bar with causes or effects replaces them.
    light(bars, chosen, only) {
      const wasLit = Boolean(this.lit);
      this.chosen = chosen;
      this.joined = chosen >= 0 ? this.causes?.joinedWith(chosen) : null;
      const effects = () => (this.causes ? bars.flatMap((bar) => this.causes.effectsOf(bar)) : []);
      const lit = only ? bars : (this.joined?.lit ?? [...bars, ...effects(), ...(chosen < 0 ? [] : [chosen])]);
      this.lit = lit.length ? new Uint8Array(this.left.length) : null;
      for (const bar of lit) this.lit[bar] = 1;
      if (wasLit || this.lit || chosen >= 0) this.drawShapes(this.view);
    }
  };
})();
