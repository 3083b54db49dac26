// Turns the list of subgraphs into one that the reader can split and join, and offers the graph as DOT.
(() => {
  const { html, human } = RG;
  const PAGE = 50;
  const MOST_LINES = 200;
  const MOST_JOINS = 6;
  const BOUNDS = { compute: "compute-bound", memory: "memory-bound", unknown: "cost unknown" };
  const TOTALS = [
    ["subgraphs", "Subgraphs", "count"],
    ["external", "Traffic", "bytes"],
    ["saved", "Saved", "percent"],
    ["time", "Estimated time", "us"],
  ];
  const cut = (text) => (text.length > 100 ? `${text.slice(0, 99)}…` : text);

  const describe = ({ macs, flops, external, unfused, bound, time }) => {
    const known = [macs && human(macs, "macs"), human(flops, "flops"), human(flops / external, "flops/byte"), human(time, "us")];
    const work = bound === "unknown" ? `work unknown, ${human(time, "us")} or more` : known.filter(Boolean).join(", ");
    const saved = unfused - external;
    const saving = saved ? `${human(saved, "bytes")} saved (${human((100 * saved) / unfused, "percent")})` : "none saved";
    return `${work}; ${human(external, "bytes")} external, ${saving}.`;
  };

  class Editor {
    first = 0;

    constructor(root, data) {
      this.history = [RG.fusionPartition(data)];
      this.root = root;
      // One for each partition after the first: `s` or `j`, the operators' indexes, and `e` for every layer.
      this.edits = [];
      this.graph = this.partition.graph;
      this.list = root.querySelector(".fusion-list");
      this.totals = html("dl", { class: "facts" });
      this.status = html("p", { class: "caption", role: "status" }, "Split a subgraph after an operator, or join it with one that it feeds. These totals follow; the rest of the page does not.");
      this.everywhere = html("input", { type: "checkbox" });
      this.undo = RG.button("Undo", "Take back the last change", () => this.restore(this.history.length - 1));
      this.reset = RG.button("Reset", "Take back all changes", () => this.restore(1));
      this.range = html("span");
      this.previous = RG.button("‹", "Earlier subgraphs", () => this.turnTo(this.first - PAGE));
      this.next = RG.button("›", "Later subgraphs", () => this.turnTo(this.first + PAGE));
      const find = ({ key, target }) => key === "Enter" && this.find(target.value.trim().toLowerCase());
      const finder = html("input", { type: "search", placeholder: "Go to operator", "aria-label": "Go to an operator by name; Enter finds the next", keydown: find });
      this.lines = html("code");
      this.config = html(
        "div",
        { class: "fusion-config" },
        html("p", { class: "caption" }, "In the section's config, in place of its split_after and fuse: ", RG.copyButton(this.lines, "\n")),
        html("pre", { class: "snippet", tabindex: 0 }, this.lines),
      );
      const tools = [html("label", {}, this.everywhere, "In every layer"), this.undo, this.reset, finder, this.previous, this.range, this.next];
      root.replaceChildren(html("div", { class: "figure-head" }, this.totals, html("div", { class: "tools" }, ...tools)), this.status, this.list, this.config);
      root.closest(".section").addEventListener("pick", ({ detail: keys }) => {
        const picked = data.subgraphs.find(([, , key]) => keys.has(key));
        if (picked) this.goTo(picked[0][0]);
      });
      this.draw();
    }

    get partition() {
      return this.history.at(-1);
    }

    name(index) {
      const { name, shown } = this.graph.operators[index];
      return shown ?? name;
    }

    say(text, refused = false) {
      this.status.textContent = text;
      this.status.className = refused ? "note error" : "caption";
    }

    alike(index, everywhere) {
      const { roles } = this.graph;
      return everywhere ? [...roles.keys()].filter((other) => roles[other] === roles[index]) : [index];
    }

    // Makes the edits that a URL lists. It stops at one that does not fit this graph.
    replay(text) {
      [this.history.length, this.edits.length, this.replaying] = [1, 0, true];
      for (const edit of text ? text.split(",") : []) {
        const [, kind, one, other, everywhere] = edit.match(/^([sj])(\d+)(?:-(\d+))?(e?)$/) ?? [];
        const fits = kind === "s" ? this.graph.operators[one] : this.graph.users[one]?.includes(Number(other));
        if (!fits) break;
        if (kind === "s") this.split(Number(one), Boolean(everywhere));
        else this.join(Number(one), Number(other), Boolean(everywhere));
      }
      this.replaying = false;
      this.say(`${this.edits.length === 1 ? "1 edit is" : `${this.edits.length} edits are`} applied, as the page's address says.`);
      this.turnTo(this.first);
    }

    split(index, everywhere = this.everywhere.checked) {
      const before = this.partition;
      const after = this.alike(index, everywhere).reduce((partition, each) => partition.splitAfter(each), before);
      this.commit(after, `s${index}${everywhere ? "e" : ""}`, index, `Split after ${this.name(index)}`, after.groups.length - before.groups.length);
    }

    join(producer, user, everywhere = this.everywhere.checked) {
      const before = this.partition;
      const [first, second] = [before.owner[producer], before.owner[user]];
      const between = before.between(first, second);
      if (between !== null) {
        const third = `#${between + 1} (${this.name(before.groups[between][0])})`;
        return this.say(`Not joined: #${first + 1} and #${second + 1} would make a cycle, as ${third} needs a result of #${first + 1}, and #${second + 1} needs its result. Join that one first.`, true);
      }
      const { users, roles } = this.graph;
      const edges = everywhere ? this.alike(producer, true).flatMap((each) => users[each].filter((other) => roles[other] === roles[user]).map((other) => [each, other])) : [];
      const after = edges.reduce((partition, edge) => partition.join(...edge) ?? partition, before.join(producer, user));
      this.commit(after, `j${producer}-${user}${everywhere ? "e" : ""}`, producer, `Joined ${this.name(producer)} and ${this.name(user)}`, before.groups.length - after.groups.length);
    }

    commit(partition, edit, index, what, places) {
      this.history.push(partition);
      this.edits.push(edit);
      if (this.replaying) return;
      RG.keep(this.root.id, this.edits.join(","), this.root);
      this.say(`${what}${places > 1 ? `, in ${places} places` : ""}.`);
      this.draw();
      this.goTo(index).focus({ preventScroll: true });
    }

    restore(length) {
      [this.history.length, this.edits.length] = [length, length - 1];
      RG.keep(this.root.id, this.edits.join(","), this.root);
      this.say("Taken back.");
      this.turnTo(this.first);
    }

    turnTo(position) {
      const first = Math.floor(Math.min(Math.max(position, 0), this.partition.groups.length - 1) / PAGE) * PAGE;
      if (first !== this.first) this.list.scrollTop = 0;
      this.first = first;
      this.draw();
    }

    // Scrolls the list alone, so that a choice in a chart does not move the page.
    goTo(index) {
      const position = this.partition.owner[index];
      if (position < this.first || position >= this.first + PAGE) this.turnTo(position);
      const group = this.list.children[position - this.first];
      const top = group.offsetTop - this.list.scrollTop;
      if (top + group.offsetHeight < 40 || top > this.list.clientHeight - 40) this.list.scrollTop = group.offsetTop;
      RG.flash(group);
      return group;
    }

    find(sought) {
      const matches = [...this.graph.operators.keys()].filter((index) => this.name(index).toLowerCase().includes(sought));
      const exact = matches.filter((index) => this.name(index).toLowerCase() === sought);
      const wanted = exact.length ? exact : matches;
      this.found = wanted.find((index) => index > this.found) ?? wanted[0];
      if (this.found === undefined) return this.say("No operator has that name.");
      this.say(`${this.name(this.found)} is in #${this.partition.owner[this.found] + 1}.`);
      this.goTo(this.found);
    }

    // For the page's search: every operator and FX node, also those of blocks that are drawn once.
    names() {
      const place = RG.placeOf(this.root, "list");
      return this.graph.operators.flatMap(({ name, nodes }, index) => {
        const go = () => {
          RG.reveal(this.root);
          this.goTo(index);
        };
        return [...new Set([name, ...nodes.map((node) => node.split(": ", 1)[0])])].map((each) => ({ name: each, place, target: this.root, aside: true, go }));
      });
    }

    draw() {
      const { groups, totals, config } = this.partition;
      const built = this.history[0].totals;
      this.totals.replaceChildren(
        ...TOTALS.map(([key, label, unit]) => {
          const change = totals[key] - built[key];
          const moved = Math.abs(change) > 1e-9 && html("small", {}, ` ${change > 0 ? "+" : "−"}${human(Math.abs(change), unit)}`);
          return html("div", {}, html("dt", {}, label), html("dd", {}, html("data", { value: totals[key], "data-total": key }, human(totals[key], unit)), moved));
        }),
      );
      const shown = groups.slice(this.first, this.first + PAGE);
      this.list.replaceChildren(...shown.map((members, place) => this.group(members, this.first + place)));
      this.range.textContent = `${this.first + 1}–${this.first + shown.length} of ${RG.fixed(groups.length, 0)}`;
      this.previous.disabled = this.first === 0;
      this.next.disabled = this.first + PAGE >= groups.length;
      this.undo.disabled = this.reset.disabled = this.history.length === 1;
      this.lines.textContent = config || "split_after: []\nfuse: []";
      this.config.hidden = !config && !this.history[0].config;
    }

    group(members, position) {
      const { graph, partition } = this;
      const cost = graph.cost(members);
      const idle = (text) => html("li", { class: "idle" }, text);
      const lines = members.slice(0, MOST_LINES).flatMap((index) => {
        const { nodes, unlisted } = graph.operators[index];
        const split = index !== members.at(-1) && RG.button("Split", `Split after ${this.name(index)}`, () => this.split(index));
        const own = html("li", {}, html("span", {}, nodes.at(-1)), html("b", {}, this.name(index)), split);
        return [unlisted > 0 && idle(`${unlisted} more nodes`), ...nodes.slice(0, -1).map(idle), own];
      });
      if (members.length > MOST_LINES) lines.push(idle(`${members.length - MOST_LINES} more operators`));
      const joins = [...partition.consumers(position)].slice(0, MOST_JOINS).map(([other, [producer, user]]) => {
        const text = `Join #${other + 1} ${graph.operators[user].label}`;
        return RG.button(text, `Join ${this.name(producer)} with ${this.name(user)}`, () => this.join(producer, user));
      });
      const ending = graph.endings.get(members.at(-1)) ?? graph.splitEnding;
      const about = html("p", {}, html("b", {}, `#${position + 1} ${cut(cost.pattern)}`), ` ${BOUNDS[cost.bound]}\n${describe(cost)}\nEnds: ${ending}. `, ...joins);
      return html("div", { class: `fusion-group ${cost.bound}`, tabindex: -1 }, html("ul", {}, ...lines), about);
    }
  }

  // An editor starts when it comes near the screen, so that it does not delay the top of the page.
  RG.onReady(() => {
    const starters = new Map();
    const observer = new IntersectionObserver(
      (entries) => {
        for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
          observer.unobserve(target);
          starters.get(target)();
        }
      },
      { rootMargin: "1500px" },
    );
    for (const root of document.querySelectorAll(".fusion-editor:has(script)")) {
      let starting;
      const start = () => (starting ??= RG.unpack(root.querySelector("script")).then((data) => new Editor(root, data)));
      starters.set(root, start);
      observer.observe(root);
      RG.onValue(root.id, async (text) => (await start()).replay(text), { lasts: true });
      RG.nameSources.push(async () => (await start()).names());
    }
    for (const packed of document.querySelectorAll(".fusion-dot")) {
      const save = async () => RG.download(`${packed.closest(".section").id}.dot`, "text/vnd.graphviz", await RG.unpack(packed));
      packed.parentNode.querySelector(".tools")?.append(RG.button("DOT", "Save the whole graph for Graphviz", save));
    }
  });
})();
