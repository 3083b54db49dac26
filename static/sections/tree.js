// Hovering a mask tells which cells a square stands for, and how many of them are true.
(() => {
  RG.painters.mask = class extends RG.PicturePainter {
    static create(picture, data) {
      return new this(picture, data);
    }

    constructor(picture, { size, cell, levels }) {
      super(picture);
      this.mask = { size, cell, levels: atob(levels) };
      this.matrix = picture.querySelector("[data-matrix]").dataset.matrix.split(" ").map(Number);
    }

    markAt(element, place) {
      return super.markAt(element) ?? (place && this.readout(place));
    }

    readout({ x, y }) {
      const { size, cell, levels } = this.mask;
      const [left, top, side] = this.matrix;
      const shares = [(y * this.size.height - top) / side, (x * this.size.width - left) / side];
      if (shares.some((share) => share < 0 || share >= 1)) return null;
      const [row, column] = shares.map((share) => Math.floor((share * size) / cell));
      const range = (square) => `${square * cell}–${Math.min((square + 1) * cell, size) - 1}`;
      const level = levels.charCodeAt(row * Math.ceil(size / cell) + column);
      const percent = Math.min(Math.max(Math.round(level / 2.55), 1), 99);
      const filling = { 0: "empty", 255: "full" }[level] ?? `about ${percent}% true`;
      return { tip: `Rows ${range(row)}, columns ${range(column)}\n${filling}` };
    }
  };
})();
