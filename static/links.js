// Places: the URL fragment (#id, or #id@x0,x1,y0,y1 for a zoomed chart), the contents, and links between layers.
(() => {
  let pending;
  RG.remember = (figure, view) => {
    const zoom = view ? `@${[view.x0, view.x1, view.y0, view.y1].map((edge) => Number(edge.toFixed(13))).join(",")}` : "";
    clearTimeout(pending);
    pending = setTimeout(() => {
      try {
        history.replaceState(null, "", `#${encodeURIComponent(figure.id)}${zoom}`);
      } catch {
        // A notebook's frame has no URL to keep it in.
      }
    }, 120);
  };

  const decoded = (text) => {
    try {
      return decodeURIComponent(text);
    } catch {
      return text;
    }
  };

  const go = async (fragment) => {
    const [id, zoom = ""] = decoded(fragment.slice(1)).split("@");
    const target = document.getElementById(id);
    if (!target) return;
    RG.reveal(target);
    const [x0, x1, y0, y1] = zoom.split(",").map(Number);
    if ([x0, x1, y0, y1].every(Number.isFinite)) (await RG.charts.get(target)?.ready())?.show({ x0, x1, y0, y1 });
  };
  addEventListener("hashchange", () => go(location.hash));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']:not(.namesake)");
    if (!link) return;
    // In a frame filled from srcdoc, a fragment would load the outer page.
    if (location.protocol === "about:") event.preventDefault();
    go(link.getAttribute("href"));
  });

  const followScrolling = () => {
    const links = new Map([...document.querySelectorAll(".contents a")].map((link) => [link.getAttribute("href").slice(1), link]));
    const mark = (entries) => {
      const entered = entries.findLast((entry) => entry.isIntersecting);
      if (!entered) return;
      for (const [id, link] of links) {
        if (id === entered.target.id) link.setAttribute("aria-current", "location");
        else link.removeAttribute("aria-current");
      }
    };
    const observer = new IntersectionObserver(mark, { rootMargin: "-10% 0px -85% 0px" });
    for (const id of links.keys()) observer.observe(document.getElementById(id));
  };

  // layer1.0.conv1 in PyTorch is /layer1/layer1.0/conv1/Conv_output_0_Conv once exported through ONNX.
  RG.layerKey = (name) => {
    const scopes = /^\/.+\/[^/]+$/.test(name) ? name.split("/").slice(1, -1) : [name];
    const path = scopes.filter((scope, index) => !scopes[index + 1]?.startsWith(`${scope}.`)).join(".");
    return path.toLowerCase().replace(/\(.*?\)/g, "").split(/[^\p{L}\p{N}]+/u).filter(Boolean).join(".");
  };

  const linkNamesakes = () => {
    const layers = new Map();
    for (const [figure, table] of RG.tables) {
      const section = figure.closest(".section");
      const columns = table.headers.filter((header) => header.hasAttribute("data-layers"));
      for (const cell of columns.flatMap((header) => table.rows.map((row) => row.cells[header.cellIndex]))) {
        const key = RG.layerKey(cell.dataset.layer ?? RG.cellText(cell));
        if (key) layers.set(key, [...(layers.get(key) ?? []), { cell, table, section }]);
      }
    }
    for (const places of layers.values()) {
      const firsts = new Map(places.toReversed().map((place) => [place.section, place]));
      for (const { cell, section } of firsts.size > 1 ? places : []) {
        for (const other of [...firsts.values()].reverse().filter((place) => place.section !== section).slice(0, 3)) {
          const click = (event) => {
            event.preventDefault();
            other.table.reveal(other.cell.parentNode);
          };
          const title = `The same layer in ${other.section.querySelector("h2").textContent}`;
          cell.append(RG.html("a", { class: "namesake", href: `#${other.table.figure.id}`, title, click }, `→ ${other.section.id}`));
        }
      }
    }
  };

  // A closed fold would print as its title alone; findings must not.
  addEventListener("beforeprint", () => document.querySelectorAll(".more-findings").forEach((fold) => (fold.open = true)));

  RG.onReady(() => {
    go(location.hash);
    followScrolling();
    linkNamesakes();
  });
})();
