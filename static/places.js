// Where the reader is. The URL's fragment is `place&key@value&…`: an id, then each zoom, filter, choice and edit.
// The history entry holds the rest, which no colleague needs: the open folds and how far the page is scrolled.
(() => {
  const SAVE_AFTER_MS = 120;
  const appliers = new Map();
  const lasting = new Set();
  let values = new Map();
  let place = "";
  let pending;
  let restoring = 0;

  const decoded = (text) => {
    try {
      return decodeURIComponent(text);
    } catch {
      return text;
    }
  };
  const encoded = (text) => encodeURIComponent(text).replaceAll("%2C", ",");

  const fragment = () => {
    const part = (key) => encoded(key) + (values.has(key) ? `@${encoded(values.get(key))}` : "");
    const parts = [place, ...[...values.keys()].filter((key) => key !== place)].map(part).join("&");
    return parts ? `#${parts}` : location.href.split("#")[0];
  };

  const folds = () => [...document.querySelectorAll("details")];
  const indexesOf = (elements, passes) => elements.flatMap((element, index) => (passes(element) ? [index] : []));

  const write = (method, followed = history.state?.followed) => {
    clearTimeout(pending);
    const open = indexesOf(folds(), (fold) => fold.open);
    const unfolded = indexesOf([...RG.tables.keys()], (figure) => figure.classList.contains("unfolded"));
    try {
      history[method]({ open, unfolded, scrollY, followed }, "", fragment());
    } catch {
      // A notebook's frame has no URL to keep it in.
    }
  };
  const saveSoon = () => {
    clearTimeout(pending);
    if (!restoring) pending = setTimeout(() => write("replaceState"), SAVE_AFTER_MS);
  };

  // `apply` is called with the URL's value for `key`, or with undefined, whenever a visit changes it.
  // A value that `lasts` is the reader's own work, such as an edit. Back and Forward leave it as it is.
  RG.onValue = (key, apply, { lasts = false } = {}) => {
    appliers.set(key, apply);
    if (lasts) lasting.add(key);
  };

  // Keeps a value in the URL, or drops it when empty. A colleague who opens the URL arrives at `element`.
  RG.keep = (key, value, element) => {
    if ((values.get(key) ?? "") === (value ?? "")) return;
    if (value) values.set(key, value);
    else values.delete(key);
    const holder = element?.closest("[id]");
    if (value && !restoring && holder && !holder.contains(document.getElementById(place))) place = holder.id;
    saveSoon();
  };

  const arrive = async (target, options) => {
    const aiming = RG.aim(target, options);
    const row = target.closest("tr");
    if (row) RG.tables.get(row.closest("figure"))?.uncover(row);
    target.querySelector(":scope > .reference, :scope > .variant")?.setAttribute("open", "");
    RG.reveal(target);
    if (!target.matches("[tabindex], a, button")) target.tabIndex = -1;
    target.focus({ preventScroll: true });
    await aiming;
    if (target.matches(".evidence")) RG.frame(target);
  };

  // Moves to an element as a new entry of the history. `move` replaces the usual way of showing it.
  RG.visit = async (target, { link, move } = {}) => {
    write("replaceState");
    place = target.closest("[id]").id;
    write("pushState", Boolean(link));
    RG.flash(null);
    await (move ? RG.aim(null).then(move) : arrive(target, { link }));
    saveSoon();
  };

  RG.goBack = (origin) => (history.state?.followed ? history.back() : RG.visit(origin, { move: () => RG.reveal(origin, "center") }));

  const restore = async (moved) => {
    clearTimeout(pending);
    restoring++;
    RG.flash(null);
    const { state } = history;
    const parts = location.hash.slice(1).split("&").map((part) => part.split("@").map(decoded));
    const before = values;
    [place] = parts[0];
    values = new Map(parts.filter(([, value]) => value));
    // An entry without a state is an address that was just typed, and what it lists is meant.
    for (const key of moved ? lasting : []) {
      if (!state && values.has(key)) continue;
      if (before.has(key)) values.set(key, before.get(key));
      else values.delete(key);
    }
    const target = document.getElementById(place);
    const changed = [...appliers].filter(([key]) => before.get(key) !== values.get(key));
    const applying = Promise.allSettled(changed.map(([key, apply]) => apply(values.get(key))));
    if (state?.open) {
      const [open, unfolded] = [new Set(state.open), new Set(state.unfolded)];
      folds().forEach((fold, index) => (fold.open = open.has(index)));
      [...RG.tables.values()].forEach((table, index) => table.unfold(unfolded.has(index)));
      scrollTo(0, state.scrollY);
      await Promise.all([applying, RG.aim(target, { zoom: false })]);
      scrollTo(0, state.scrollY);
    } else {
      const zoom = !values.has(target?.closest("figure")?.id);
      await Promise.all([applying, target ? arrive(target, { zoom }) : RG.aim(null)]);
    }
    restoring--;
    saveSoon();
  };

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const [id, zoom] = link.getAttribute("href").slice(1).split("@").map(decoded);
    const target = document.getElementById(id);
    if (!target) return;
    event.preventDefault();
    RG.visit(target, { link });
    if (zoom) appliers.get(id)?.(zoom);
  });

  // After the other scripts, those of the sections too, have said which values they take.
  RG.onLastReady(() => {
    for (const fold of document.querySelectorAll("[data-for-evidence]")) {
      fold.open = false;
      delete fold.dataset.forEvidence;
    }
    history.scrollRestoration = "manual";
    addEventListener("popstate", restore);
    addEventListener("scroll", saveSoon, { passive: true });
    document.addEventListener("toggle", saveSoon, true);
    // Before a link to another page, such as a run of the archive, is followed.
    document.addEventListener("click", ({ target }) => target.closest("a, .picture") && !restoring && write("replaceState"), true);
    restore();
  });
})();
