// The report's scripts are joined into one module. They build nodes and never parse HTML, so that
// names and messages from models and backends stay text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(child => child || child === 0));
  return node;
}

/** `html('p.muted', 'text')`, or with attributes: `html('a', {href}, 'text')`. */
function html(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) attributes.class = classes.join(' ');
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

const whole = number => Number(number).toLocaleString('en');
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? '' : 's'}`;
/** A name that may wrap after a dot, a slash or an underscore. */
const breakable = name => html('span', String(name).split(/(?<=[./_])(?=\w{3})/).flatMap((part, at) => at ? [html('wbr'), part] : [part]));
const chips = (names, sort = 'chip') => html('p.chips', names.map(name => html(`span.${sort}`, name)));

/** Three digits of a number, which results.json may give as "inf" or "nan". */
function brief(number) {
  if (typeof number !== 'number') return String(number);
  const plain = number === 0 || (Math.abs(number) >= 1e-3 && Math.abs(number) < 1e6);
  return plain ? Number(number.toPrecision(3)).toLocaleString('en', {maximumFractionDigits: 6}) : number.toExponential(1);
}

function facts(pairs) {
  const shown = pairs.filter(pair => pair && pair[1] != null);
  return html('dl.facts', shown.map(([name, value]) => html('div', html('dt', name), html('dd', value))));
}

const AXIS_HEIGHT = 78;

/** Slanted names of nodes under a chart: the `marked` ones, and as many others as have room. */
function nodeAxis(names, x, bottom, marked) {
  const chosen = [], short = name => name.length > 18 ? `…${name.slice(-17)}` : name;
  for (const index of [...marked, 0, names.length - 1, ...names.keys()]) {
    if (index in names && chosen.every(other => Math.abs(x(other) - x(index)) >= 34)) chosen.push(index);
  }
  return chosen.map(index => [
    svg('line', {x1: x(index), x2: x(index), y1: bottom, y2: bottom + 5, class: 'tick'}),
    svg('text', {class: 'node-name', 'text-anchor': 'end', transform: `translate(${x(index) + 3} ${bottom + 13}) rotate(-40)`},
        short(String(names[index]))),
  ]);
}

function meter(share) {
  const bar = html('i');
  bar.style.width = `${100 * Math.min(share, 1)}%`;
  return html('span.meter', {'aria-hidden': true}, bar);
}
