// Two models side by side: their outputs' agreement, and the error along the second's graph.

const FIGURES = {
  error: 'Relative RMS', worst: 'Worst sample', worst_sample: 'In', limit: 'Limit', cosine: 'Cosine', kl: 'KL',
  top1: 'Top-1', top5: 'Top-5',
};

function figureText(key, value) {
  if (typeof value !== 'number') return value ?? '';
  return key === 'cosine' ? value.toFixed(6) : key.startsWith('top') ? `${brief(100 * value)}%` : brief(value);
}

function figuresTable(heads, rows) {
  return html('div.scrolls', html('table.nodes', html('tr', heads.map(text => html('th', {scope: 'col'}, text))),
      rows.map(cells => html('tr', cells.map(cell => html('td', cell instanceof Node ? cell : String(cell)))))));
}

function driftChart(points, enters, limit) {
  const [left, top, width, height] = [80, 10, Math.min(innerWidth, 960) - 120, 190];
  const size = error => typeof error === 'number' ? error : Infinity;
  const errors = [...points.map(point => size(point.error)), limit].filter(error => error > 0 && error < Infinity);
  const high = Math.min(Math.ceil(Math.log10(Math.max(...errors, 1e-7))), 2);
  const low = Math.min(Math.max(Math.floor(Math.log10(Math.min(...errors, 1))), high - 8), high - 1);
  const y = error => top + height * (high - Math.min(Math.max(Math.log10(size(error)), low), high)) / (high - low);
  const x = index => left + width * (index + 0.5) / points.length;
  const rule = (error, sort) => svg('line', {x1: left, x2: left + width, y1: y(error), y2: y(error), class: sort});
  const grid = Array.from({length: high - low + 1}, (_, step) => [
    rule(10 ** (low + step), 'grid'),
    svg('text', {x: left - 6, y: y(10 ** (low + step)) + 4, 'text-anchor': 'end'}, `1e${low + step}`),
  ]);
  const entry = points.findIndex(point => point.node === enters);
  const dots = points.map(({node, op, error, added}, index) => svg('circle',
      {cx: x(index), cy: y(error), r: index === entry ? 5 : 2.5, class: index === entry ? 'bad' : 'point'},
      svg('title', {}, `${node} (${op}): error ${brief(error)}, adds ${brief(added)}`)));
  const label = `The relative error of each of ${plural(points.length, 'tensor')} that both have, in the order they ran`;
  const box = `0 0 ${left + width + 8} ${top + height + AXIS_HEIGHT + 8}`;
  return html('figure',
      svg('svg', {viewBox: box, width: left + width + 8, role: 'img', 'aria-label': label}, grid, limit > 0 && rule(limit, 'bound'), dots, dots[entry],
          nodeAxis(points.map(point => point.node), x, top + height, [entry])),
      html('figcaption', `${label}. The large dot is where the drift enters${limit > 0 ? ', and the dashed line is the limit' : ''}.`));
}

function causesView(causes, {sample, error, makers, spread}) {
  const sources = causes.some(cause => cause.source);
  return [
    html('h3', 'The nodes that cost most'),
    html('p', `${plural(makers, 'node')} can make an error, which in ${sample} comes to ${brief(error)}. ` +
        'The last figure is what is left with this node and those above it kept as in the original.'),
    figuresTable(['Node', 'Op', 'Makes', 'Costs alone', 'Left if kept', ...sources ? ['Source'] : []], causes.map(
        c => [c.node, c.op, ...[c.made, c.alone, c.left].map(x => brief(x)), ...sources ? [sourceText(c.source)] : []])),
    spread && html('p', 'The error is spread over many nodes, so keeping a few wins back little.'),
  ];
}

function comparisonView({outputs = [], drift = [], enters, causes, tried, amplifier, max_error: limit}) {
  const source = drift.find(point => point.node === enters)?.source;
  const [main, caches] = [false, true].map(kind => outputs.filter(output => Boolean(output.cache) === kind));
  const table = some => figuresTable(['Output', ...keys.map(key => FIGURES[key])],
      some.map(output => [output.name, ...keys.map(key => figureText(key, output[key]))]));
  const keys = Object.keys(FIGURES).filter(key => outputs.some(output => key in output));
  const added = point => typeof point.added === 'number' ? point.added : Number.MAX_VALUE;
  const adders = drift.filter(added).sort((a, b) => added(b) - added(a)).slice(0, 10);
  return [
    main.length > 0 && table(main),
    caches.length > 0 && html('details', html('summary', plural(caches.length, 'cache')), table(caches)),
    enters && [
      html('h3', 'Error along the graph'),
      html('p', 'The drift enters at ', html('code', String(enters)), source ? `, from ${sourceText(source)}.` : '.'),
      amplifier && html('p', 'It grows most at ', html('code', String(amplifier)), ', which only amplifies it.'),
      driftChart(drift, enters, limit),
      causes?.length ? causesView(causes, tried) : [
        html('h3', 'The nodes that add most'),
        figuresTable(['Node', 'Op', 'Adds', 'Error'], adders.map(p => [p.node, p.op, brief(p.added), brief(p.error)])),
      ],
    ],
  ];
}
