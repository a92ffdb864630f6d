// One finding or note: its inputs, what was expected and got, and how to see it again.

function tensorRow(label, [dtype, shape, values], {start = 0, marked = []} = {}) {
  const size = shape.reduce((a, b) => a * b, 1);
  const items = values.map((value, i) => [html(marked.includes(i) ? 'mark' : 'span', value), ' ']);
  return html(label.startsWith('got') ? 'tr.got' : 'tr',
      html('th', {scope: 'row'}, label, html('small', `${dtype} [${shape.join(', ')}]`)),
      html('td.values', start > 0 && `… from element ${start}: `, size ? items : 'empty',
           start + values.length < size && '…'));
}

function picture({picture: {rows, block}, wrong, expected: [, shape]}) {
  const side = Math.max(8, Math.min(22, Math.floor(520 / rows[0].length)));
  const [width, height] = [rows[0].length * side, rows.length * side];
  const caption = `${whole(wrong)} of ${plural(shape.reduce((a, b) => a * b), 'element')} wrong`;
  const squares = rows.map((row, y) => [...row].map((cell, x) => {
    const [left, top, inner] = [x * side, y * side, side - 2];
    const square = svg('rect', {x: left, y: top, width: inner, height: inner, rx: 2, class: +cell ? 'bad' : 'good'});
    const cross = `M${left + inner / 4} ${top + inner / 4}l${inner / 2} ${inner / 2}m0 ${-inner / 2}l${-inner / 2} ${inner / 2}`;
    return [square, cell === '1' && svg('path', {d: cross, class: 'cross'})];
  }));
  const scale = block[0] * block[1] > 1 ? `; a square is ${block[0]} × ${block[1]} elements` : '';
  const layout = rows.length > 1 ? '; the last axis runs across' : '';
  return html('figure',
      svg('svg', {viewBox: `0 0 ${width} ${height}`, width, role: 'img', 'aria-label': caption}, squares),
      html('figcaption', caption + layout + scale));
}

function command(text) {
  const code = html('code', text), button = html('button', {type: 'button'}, 'Copy');
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = 'Copied';
    } catch {
      button.textContent = 'Selected';  // the browser withheld its clipboard
    }
  };
  return html('div.command', code, button);
}

function evidence({inputs = [], attrs, outputs = []}) {
  const numbered = (label, i) => outputs.length > 1 ? `${label} ${i}` : label;
  const rows = [
    inputs.map(([name, tensor]) => tensorRow(name, tensor)),
    attrs && html('tr', html('th', {scope: 'row'}, 'attributes'), html('td.values', attrs)),
    outputs.map((output, i) => ['expected', 'got'].map(
        side => output[side] && tensorRow(numbered(side, i), output[side], output))),
  ].flat(2).filter(Boolean);
  return [outputs.filter(o => o.picture).map(picture), rows.length > 0 && html('table.tensors', rows)];
}

/** The command for a case file: where this report lies now, or else where it was written. */
function replayCommand(file, backend) {
  const path = location.protocol === 'file:' ?
      decodeURIComponent(new URL(file, location.href).pathname).replace(/^\/(?=\w:)/, '') :
      report.folder + decodeURIComponent(file).slice(1);
  const quoted = /^[\w@%+=:,./-]+$/.test(path) ? path : `'${path.replaceAll("'", `'"'"'`)}'`;
  return `kernelproof replay ${quoted} ${report.flags[backend]}`;
}

function findingBody(finding, {backend, subject}) {
  const {traits, reason, link, earlier, before, script} = finding;
  const models = finding.models?.filter(name => name !== subject) ?? [];
  const upstream = /^https?:\/\//i.test(link ?? '') ? html('a', {href: link, rel: 'noreferrer'}, link) : link;
  return [
    (reason && reason !== finding.message || link) && html('p', 'Baseline: ', reason, ' ', upstream),
    models.length > 0 && html('p', `Reached by ${models.join(', ')}.`),
    earlier && html('p', `When the baseline was written, ${earlier}.`),
    traits && html('div.when', html('span.muted', 'when'), chips(traits)),
    before && html('p', `It needs ${plural(before, 'earlier call')}, which the case file holds.`),
    finding.graph && html('pre.graph', finding.graph),
    evidence(finding),
    finding.traceback && html('pre.graph', finding.traceback),
    finding.case && command(replayCommand(finding.case, backend)),
    finding.case && html('p.files', html('a', {href: finding.case}, 'Case file'),
                         script && html('a', {href: script}, 'Standalone script'),
                         finding.model && html('a', {href: finding.model}, 'Model file')),
  ];
}

function sourceText(source) {
  const {module, file, line, text} = source ?? {};
  return [module, file && `${file}:${line}${text ? `: ${text}` : ''}`].filter(Boolean).join(' at ');
}

function findingView(finding, result) {
  const state = finding.known ? 'known' : 'fail';
  const about = [finding.node, finding.op, finding.count > 1 && plural(finding.count, 'case')];
  return html('article.finding',
      html('p.head', html(`span.state.${state}`, finding.known ? 'known' : 'new'),
           finding.severity && html(`span.severity.${finding.severity}`, finding.severity),
           html('span.kind', finding.kind), html('span.muted', breakable(about.filter(Boolean).join(' · ')))),
      html('p.message', finding.message), finding.source && html('p', html('code', sourceText(finding.source))),
      findingBody(finding, result));
}

function noteView(note, result) {
  return html('details.finding',
      html('summary', note.message, ' ', html('span.muted', plural(note.count ?? 0, 'case'))),
      findingBody(note, result));
}
