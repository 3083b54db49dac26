// What the other scripts share. They only add to a page that is whole without them.
(() => {
  document.documentElement.classList.add("js");

  RG.onReady = (start) => document.addEventListener("DOMContentLoaded", start);
  RG.onLastReady = (start) => window.addEventListener("DOMContentLoaded", start);

  // Strings among the children become text nodes, so nothing from an input is ever parsed as markup.
  const fill = (node, attributes, children) => {
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") node.addEventListener(name, value);
      else if (value !== null && value !== undefined) node.setAttribute(name, value);
    }
    node.append(...children.filter(Boolean));
    return node;
  };
  RG.html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
  RG.svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  RG.button = (text, label, click) => RG.html("button", { type: "button", title: label, click }, text);

  RG.copyButton = (source, ending = "") => {
    const copy = async () => {
      try {
        await navigator.clipboard.writeText(source.textContent + ending);
        button.textContent = "Copied";
      } catch {
        // A page served without TLS, or in a frame, has no clipboard.
        getSelection().selectAllChildren(source);
        button.textContent = "Selected; copy it with the keyboard";
      }
    };
    const button = RG.html("button", { type: "button", title: "Copy to the clipboard", "aria-live": "polite", click: copy, blur: () => (button.textContent = "Copy") }, "Copy");
    return button;
  };
  RG.onReady(() => document.querySelectorAll(".line > code").forEach((line) => line.after(RG.copyButton(line))));

  // The value inside a <script> that the template filter `pack` filled.
  RG.unpack = (script) => {
    const packed = atob(script.textContent);
    const bytes = new Uint8Array(packed.length);
    for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  };

  RG.download = (name, type, content) => {
    const url = URL.createObjectURL(new Blob([content], { type }));
    RG.html("a", { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), 10000);
  };

  // Puts controls on the line of a figure's title and legend.
  RG.addTools = (figure, ...controls) => {
    const heading = figure.querySelectorAll(":scope > figcaption, :scope > .legend");
    const tools = RG.html("div", { class: "tools" }, ...controls);
    figure.prepend(RG.html("div", { class: "figure-head" }, ...heading, tools));
  };

  // Opens whatever hides an element, and scrolls to it.
  RG.reveal = (element, block = "start") => {
    for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    element.scrollIntoView({ block, inline: "nearest" });
  };

  // Marks what a search or a link led to, until the next one does. `onEnd` is called then.
  let endFlash;
  RG.flash = (element, onEnd) => {
    for (const earlier of document.querySelectorAll(".found")) earlier.classList.remove("found");
    endFlash?.();
    endFlash = onEnd;
    element?.classList.add("found");
  };
})();
