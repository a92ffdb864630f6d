// A model's warm-up times, and its error along the graph.

const TIMES = {load: 'Load', first_run: 'First run', steady: 'Steady run'};
const COUNTS = {judged: 'Nodes judged', unjudged: 'Unjudged', not_taken: 'On branches not taken', no_kernel: 'Need no kernel'};
const DECADES = [-3, 3];  // the chart's range of error over bound, as powers of ten

const overBound = worst => typeof worst === 'number' ? `${brief(worst)}×` : 'unbounded';

function timesView(times) {
  const entries = Object.entries(times).filter(([, ms]) => typeof ms === 'number');
  const longest = Math.max(...entries.map(([, ms]) => ms)) || 1;
  return [html('h3', 'Warm-up'), html('table.times', entries.map(([name, ms]) => html('tr',
      html('th', {scope: 'row'}, TIMES[name] ?? name), html('td', meter(ms / longest)),
      html('td', `${brief(ms)} ms`))))];
}

function errorChart(nodes) {
  const [left, top, width, height] = [80, 10, Math.min(innerWidth, 720) - 128, 150];
  const [low, high] = DECADES;
  const y = decade => top + height * (high - Math.min(Math.max(decade, low), high)) / (high - low);
  const step = width / nodes.length;
  const grid = [[high, '≥1000×'], [0, 'bound'], [low, '≤0.001×']].map(([decade, label]) => [
    svg('line', {x1: left, x2: left + width, y1: y(decade), y2: y(decade), class: decade ? 'grid' : 'bound'}),
    svg('text', {x: left - 6, y: y(decade) + 4, 'text-anchor': 'end'}, label),
  ]);
  const bars = nodes.map(({name, op, worst, ok}, i) => {
    const decade = typeof worst === 'number' ? Math.log10(worst) : -Infinity;
    const peak = y(ok === false && !(decade > 0) ? high : decade) - 2;
    const thickness = Math.max(Math.min(step - 1, 24), ok === false ? 2 : 0.6);
    const x = left + (i + 0.5) * step - thickness / 2;
    const title = svg('title', {}, `${name} (${op}): ${worst == null ? 'not measured' : `${brief(worst)} × its bound`}`);
    return [
      svg('rect', {x, y: peak, width: thickness, height: y(low) - peak, class: ok === false ? 'bad' : 'node'}, title),
      ok === false && svg('circle', {cx: x + thickness / 2, cy: peak, r: 4, class: 'bad'}),
    ];
  });
  const label = `The error of each of ${plural(nodes.length, 'node')} over its bound, in the order they ran`;
  const box = `0 0 ${left + width + 6} ${top + height + AXIS_HEIGHT + 8}`;
  const marked = [...nodes.keys()].filter(i => nodes[i].ok === false);
  const axis = nodeAxis(nodes.map(node => node.name), i => left + (i + 0.5) * step, top + height, marked);
  return html('figure', svg('svg', {viewBox: box, role: 'img', 'aria-label': label}, grid, bars, axis),
              html('figcaption', label));
}

const UNMEASURED = {
  value: 'past it', shape: 'wrong shape', dtype: 'wrong dtype', error: 'raises', crash: 'crashes', timeout: 'hangs',
  leak: 'leaks', memory: 'stray access',
};

/** A node's error over its bound, or why it has no such figure. */
function errorText({name, worst, ok}, findings) {
  if (worst != null) return overBound(worst);
  const kind = findings.find(finding => finding.node === name)?.kind;
  return ok === false ? UNMEASURED[kind] ?? kind ?? 'wrong' : 'not measured';
}

function graphView(nodes, findings) {
  const size = node => typeof node.worst === 'number' ? node.worst : node.ok === false ? 1e308 : 0;
  const ranked = [...nodes].sort((a, b) => (b.ok === false) - (a.ok === false) || size(b) - size(a));
  const bad = nodes.filter(node => node.ok === false).length;
  const rows = ranked.slice(0, Math.min(Math.max(bad, 5), 30)).map(node => {
    const state = node.ok === false ? 'fail' : 'pass';
    return [breakable(node.name), html(`span.state.${state}`, state), errorText(node, findings), String(node.op)];
  });
  return [html('h3', 'Error along the graph'), errorChart(nodes), figuresTable(['Worst nodes', 'Verdict', 'Error / bound', 'Op'], rows)];
}

/** Any value of `details`, as words: a list of numbers is a shape, and a list of records a table. */
function plainView(value) {
  const words = name => name.replaceAll('_', ' ');
  if (Array.isArray(value)) {
    if (value.every(item => typeof item === 'number')) return value.join(' × ') || 'a scalar';
    if (!value.every(item => item?.constructor === Object)) return value.slice(0, 200).map(item => html('div', plainView(item)));
    const keys = [...new Set(value.flatMap(Object.keys))];
    return figuresTable(keys.map(words), value.slice(0, 200).map(item => keys.map(key => String(item[key] ?? ''))));
  }
  if (typeof value !== 'object') return typeof value === 'number' ? whole(value) : String(value).slice(0, 2000);
  return Object.entries(value).filter(([, item]) => item != null)
      .map(([name, item]) => html('div.entry', html('span.muted', `${name} `), plainView(item)));
}

/** Whatever a suite put in `details`; keys that have no view of their own are listed as text. */
function detailsView({times_ms: times, nodes, end_to_end: overall, node_counts: counts, unjudged_nodes: unjudged,
                      host_nodes: onHost, digest, compiles, peak_buffers: peak, traceback, ...rest}, findings = []) {
  const measured = Array.isArray(nodes) ? nodes.filter(node => node?.constructor === Object) : [];
  const others = Object.entries(rest).filter(([, value]) => value != null && value.length !== 0);
  return [
    times && timesView(times),
    facts([
      ['Programs compiled', compiles], ['Peak buffers', peak],
      overall?.error != null && ['End-to-end error (relative RMS)', `${brief(overall.error)}, where ${brief(overall.allowed)} is allowed`],
      overall?.worst != null && ['End-to-end error / tolerance', overBound(overall.worst)],
      overall?.tolerance != null && ['End-to-end tolerance', typeof overall.tolerance === 'number' ? brief(overall.tolerance) : plainView(overall.tolerance)],
    ]),
    counts && facts(Object.entries(COUNTS).map(([key, label]) => counts[key] && [label, whole(counts[key])])),
    measured.length > 0 && graphView(measured, findings),
    onHost?.length > 0 && [
      html('h3', 'Nodes that fell back to the CPU'),
      figuresTable(['Node', 'Op'], onHost.slice(0, 200).map(({name, op}) => [name, op])),
    ],
    unjudged?.length > 0 && [
      html('h3', 'Unjudged nodes'),
      figuresTable(['Node', 'Op', 'Why'], unjudged.slice(0, 200).map(({name, op, reason}) => [name, op, reason])),
    ],
    others.length > 0 && html('table.tensors', others.map(([name, value]) => html('tr',
        html('th', {scope: 'row'}, name.replaceAll('_', ' ')), html('td', plainView(value))))),
    traceback && html('pre', String(traceback)),
  ];
}
