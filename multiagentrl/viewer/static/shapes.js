// How each of `pictures.Shape` is drawn. A cell is one unit wide, y points up, and the colour is set.

const TURN = 2 * Math.PI;
export const SCREEN = "#0e111c"; // as in viewer.css

function dot(pen, x, y, radius, color) {
  if (color) pen.fillStyle = color;
  pen.beginPath();
  pen.arc(x, y, radius, 0, TURN);
  pen.fill();
}

function polygon(pen, ...corners) {
  pen.beginPath();
  for (const [x, y] of corners) pen.lineTo(x, y);
  pen.closePath();
  pen.fill();
}

function eyes(pen, height, angle) {
  for (const side of [-0.18, 0.18]) {
    dot(pen, side, height, 0.135, "#fff");
    dot(pen, side + 0.055 * Math.cos(angle), height + 0.055 * Math.sin(angle), 0.07, "#17204a");
  }
}

/** Each draws one thing at the origin. `stride` goes from 0 to 1 during a move. */
export const SHAPES = {
  tile(pen, { layer }) {
    if (!layer.strengths) pen.globalAlpha *= 0.45;
    pen.beginPath();
    pen.roundRect(-0.47, -0.47, 0.94, 0.94, 0.13);
    pen.fill();
  },

  disc: (pen) => dot(pen, 0, 0, 0.5),

  ring(pen) {
    dot(pen, 0, 0, 0.42, `${SCREEN}b0`);
    pen.lineWidth = 0.13;
    pen.stroke();
    pen.globalAlpha *= 0.35;
    dot(pen, 0, 0, 0.25, pen.strokeStyle);
  },

  specks(pen, { x, y }) {
    pen.rotate(x * 2.4 + y * 4.1 + x * y);
    const specks = [[0, 0.02, 0.12], [0.26, 0.17, 0.075], [-0.24, 0.2, 0.055], [-0.19, -0.22, 0.085], [0.2, -0.25, 0.05]];
    for (const speck of specks) dot(pen, ...speck);
  },

  diamond(pen) {
    polygon(pen, [-0.55, 0.14], [-0.28, 0.44], [0.28, 0.44], [0.55, 0.14], [0, -0.5]);
    pen.fillStyle = "#ffffff66";
    polygon(pen, [-0.22, 0.14], [0, 0.44], [0.22, 0.14], [0, -0.5]);
  },

  arrow(pen, { angle }) {
    pen.rotate(angle);
    polygon(pen, [0.44, 0], [-0.34, 0.36], [-0.16, 0], [-0.34, -0.36]);
    pen.lineWidth = 0.12;
    pen.stroke();
  },

  chomper(pen, { angle, stride }) {
    const gape = 0.1 + 0.55 * Math.abs(Math.cos(Math.PI * stride));
    pen.rotate(angle);
    pen.beginPath();
    pen.moveTo(-0.12, 0);
    pen.arc(0, 0, 0.48, gape, TURN - gape);
    pen.closePath();
    Object.assign(pen, { strokeStyle: SCREEN, lineWidth: 0.16 }); // sets it off from a heat map of its own colour
    pen.stroke();
    pen.fill();
  },

  ghost(pen, { angle }) {
    pen.beginPath();
    pen.arc(0, 0.04, 0.44, 0, Math.PI);
    for (let fold = 0; fold <= 6; fold++) pen.lineTo(-0.44 + (0.88 * fold) / 6, fold % 2 ? -0.32 : -0.48);
    pen.fill();
    eyes(pen, 0.08, angle);
  },

  monster(pen) {
    for (const side of [-1, 1]) polygon(pen, [0.42 * side, 0.1], [0.44 * side, 0.52], [0.1 * side, 0.32]);
    pen.beginPath();
    pen.roundRect(-0.44, -0.46, 0.88, 0.82, 0.32);
    pen.fill();
    eyes(pen, 0.06, -TURN / 4);
    pen.fillRect(-0.23, -0.3, 0.46, 0.13);
    pen.fillStyle = "#fff";
    for (const x of [-0.13, 0.13]) polygon(pen, [x - 0.07, -0.17], [x + 0.07, -0.17], [x, -0.33]);
  },

  glyph(pen, { layer }) {
    pen.scale(1 / 40, -1 / 40); // browsers round small font sizes
    Object.assign(pen, { font: "bold 32px sans-serif", textAlign: "center", textBaseline: "middle" });
    pen.fillText(layer.glyph || "?", 0, 2);
  },
};

export function drawThing(pen, layer, x, y, { strength = 1, stride = 0, size = layer.size ?? 1 } = {}) {
  pen.save();
  pen.translate(x, y);
  pen.scale(size, size);
  pen.fillStyle = pen.strokeStyle = layer.color ?? "#4c8dff";
  pen.lineJoin = "round";
  pen.globalAlpha = strength;
  const name = layer.shape === "wall" ? "tile" : layer.shape;
  const angle = ((layer.heading ?? 0) * TURN) / 360;
  SHAPES[Object.hasOwn(SHAPES, name) ? name : "disc"](pen, { layer, x, y, angle, stride });
  pen.restore();
}

/** Neighbouring walls join into outlined bands. */
export function drawWalls(pen, { cells, color }) {
  const walls = new Set();
  for (let at = 0; at < cells.length; at += 2) walls.add(`${cells[at]},${cells[at + 1]}`);
  const has = (x, y) => walls.has(`${x},${y}`);
  const [bands, blocks] = [new Path2D(), new Path2D()];
  for (let at = 0; at < cells.length; at += 2) {
    const [x, y] = cells.subarray(at, at + 2);
    bands.moveTo(x + (has(x + 1, y) ? 1 : 0.001), y);
    bands.lineTo(x, y);
    if (has(x, y + 1)) bands.lineTo(x, y + 1);
    if (has(x + 1, y) && has(x, y + 1) && has(x + 1, y + 1)) blocks.rect(x, y, 1, 1);
  }
  pen.save();
  pen.lineCap = pen.lineJoin = "round";
  for (const [paint, lineWidth] of [[color, 0.56], [`${SCREEN}b8`, 0.41]]) {
    Object.assign(pen, { strokeStyle: paint, lineWidth });
    pen.stroke(bands);
  }
  pen.clip(blocks);
  for (const paint of [color, `${SCREEN}b8`]) {
    pen.fillStyle = paint;
    pen.fill(blocks);
  }
  pen.restore();
}
