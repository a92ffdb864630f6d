// The panel that a cell opens. The address names it (#/ops/tfjs-wasm/Cast), so that it can be linked to.

function unpack(data) {
  if (typeof data !== 'string') return data;
  const bytes = Uint8Array.from(atob(data), character => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream('gzip'))).json();
}

const report = await unpack(JSON.parse(document.getElementById('data').textContent));
const rows = new Map(report.results.map(result => [result.address, result]));
const dialog = document.getElementById('detail');

const MEANINGS = {
  'missing': 'The backend has no kernel for this.',
  'uncovered': 'The backend declined nearly every ordinary case, so it has no verdict.',
  'inconclusive': 'It ran, but too little could be judged for a verdict.',
  'measured': 'The models differ in precision, and no limit says whether this distance is too much.',
  'harness-error': 'A fault of kernelproof. It says nothing about the backend.',
};

function measures({cases, elements, unjudged, worst, status}) {
  const share = worst ? [meter(worst), ` ${brief(100 * worst)}% of its bound`] : 'none';
  return facts([
    cases && ['Cases', whole(cases)],
    elements && ['Elements judged', whole(elements - (unjudged ?? 0))],
    unjudged && ['With no bound', whole(unjudged)],
    elements && status !== 'uncovered' && ['Largest error that passed', share],
  ]);
}

function partialSupport({declined = {}, share, on_host: onHost, skipped}) {
  const items = [
    share && `It declined ${brief(100 * share)}% of the cases in the dtypes that it claims.`,
    ...Object.entries(declined).map(([reason, count]) => [`Declined ${plural(count, 'case')}: `, html('q', reason)]),
    onHost && `Computed ${plural(onHost, 'case')} on the host, without its device.`,
    skipped && `${plural(skipped, 'case')} left out, which would have crashed or hung it again.`,
  ].filter(Boolean);
  return items.length > 0 && [html('h3', 'Partial support'), html('ul', items.map(item => html('li', item)))];
}

function traitsView(result, peers) {
  const own = result.traits ?? [];
  const elsewhere = [...new Set(peers.flatMap(peer => peer.traits ?? []))].filter(t => !own.includes(t));
  const names = indices => indices.sort((a, b) => a - b).map(index => report.traits[index]);
  return own.length > 0 && [
    html('h3', 'Traits covered'), chips(names(own)),
    elsewhere.length > 0 && [html('p.muted', 'Covered only on other backends'), chips(names(elsewhere), 'chip.gap')],
  ];
}

function idiomView({fired, wrong_alone: alone = {}, ...rest}) {
  const excused = Object.entries(alone).map(([op, count]) => html('li', `${op}: ${plural(count, 'graph')}`));
  return [
    Array.isArray(fired) && [html('h3', 'Passes that fired'), chips(fired)],
    excused.length > 0 && [
      html('h3', 'Left to the ops suite'),
      html('p.muted', 'These graphs are unjudged, because one node goes wrong by itself.'), html('ul', excused),
    ],
    detailsView(rest),
  ];
}

function panelHeader(...title) {
  const close = html('button', {type: 'button', autofocus: ''}, 'Close');
  close.onclick = () => dialog.close();
  return html('header', html('h2', {id: 'detail-title'}, title), close);
}

/** The finding with this `key` comes first. If there is none, no other is shown in its place. */
function detailView(result, key) {
  const {subject, backend, suite, status, findings = [], notes = [], fixed = []} = result;
  const peers = report.results.filter(other => other.suite === suite && other.subject === subject);
  const tabs = peers.map(peer => html(`a.state.${peer.status}`,
      {href: peer.address, 'aria-current': peer === result, 'aria-label': `${peer.backend}: ${peer.status}`},
      peer.backend));
  const header = panelHeader(subject, html('span.muted', ` on ${backend} `), html(`span.state.${status}`, status));
  if (key && !findings.some(finding => finding.key === key)) {
    const others = findings.length ? `See its ${plural(findings.length, 'other fault')}` : 'See its result';
    return html('div.panel', header, html('p.notice', 'The link is to a fault that is not in this report.'),
        html('p', html('a', {href: result.address}, others)));
  }
  const rank = finding => finding.key === key ? -1 : Number(Boolean(finding.known));
  return html('div.panel',
      header,
      peers.length > 1 && html('nav', {'aria-label': 'Other backends'}, tabs),
      MEANINGS[status] && html('p', MEANINGS[status]),
      result.message && html('p.message', result.message),
      fixed.map(({kind, traits}) => html('p', html('span.state.pass', 'fixed'), ` ${kind} ${traits.join(', ')}`)),
      [...findings].sort((a, b) => rank(a) - rank(b)).map(finding => findingView(finding, result)),
      measures(result),
      result.details && ({compare: comparisonView, graphs: idiomView}[suite] ?? detailsView)(result.details, findings),
      partialSupport(result),
      notes.length > 0 && [
        html('h3', 'Portability notes'),
        html('p.muted', 'Differences that the op or the numeric model leaves open. They are not failures.'),
        notes.map(note => noteView(note, result)),
      ],
      traitsView(result, peers));
}

function absentView(address) {
  const [, suite, backend, subject] = address.split('/').map(part => new URLSearchParams(`part=${part}`).get('part'));
  return html('div.panel', panelHeader('Not in this report'),
      html('p.notice', `The link is to ${subject} on ${backend}, in the ${suite} suite. This run didn't test that.`));
}

function show(address) {
  if (!address.startsWith('#/')) return dialog.close();
  const parts = address.split('/'), result = rows.get(parts.slice(0, 4).join('/'));
  dialog.replaceChildren(result ? detailView(result, parts[4]) : absentView(address));
  if (dialog.open) dialog.querySelector('[aria-current=true]')?.focus();
  else dialog.showModal();
  dialog.scrollTop = 0;
}

/** The two parts of `#/ops/tfjs-wasm/Cast?q=cast`: the panel that is open, and the filters. */
function place() {
  const [panel, query = ''] = location.hash.split('?');
  return {panel: panel.startsWith('#/') ? panel : '', query};
}

function rewriteAddress(method, state, change) {
  const {panel, query} = {...place(), ...change};
  try {
    history[method](state, '', query ? `${panel || '#'}?${query}` : panel || location.href.split('#')[0]);
  } catch {
    // A sandboxed viewer forbids it; the report works without.
  }
}

/** Opening the panel is a step in the history, so that Back closes it. Moving within it is none. */
function setPanel(panel) {
  if (panel && !dialog.open) rewriteAddress('pushState', {opened: true}, {panel});
  else if (!panel && history.state?.opened) history.back();
  else rewriteAddress('replaceState', history.state, {panel});
}

for (const section of document.querySelectorAll('section.comparison')) {
  fill(section, {}, comparisonView(rows.get(section.dataset.row).details ?? {}));
}

addEventListener('click', event => {
  const address = event.target.closest('a[href^="#/"]')?.getAttribute('href');
  if (address && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    setPanel(address);
    show(address);
  } else if (event.target === dialog) {
    dialog.close();  // its backdrop
  }
});
dialog.addEventListener('close', () => !dialog.open && place().panel && setPanel(''));
addEventListener('hashchange', () => show(place().panel));
show(place().panel);
