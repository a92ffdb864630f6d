// The search, the backend and the coverage filter. They narrow the faults and the matrices.

const controls = document.getElementById('controls');
const FIELDS = {search: 'q', backend: 'backend', filter: 'show'};  // with their names in the address

/** 0 if a word is the name itself, with or without its family's prefix and overload; else 1. */
function nearness(name, words) {
  const lower = name.toLowerCase();
  return words.some(word => `.${lower}.`.includes(`.${word}.`)) ? 0 : 1;
}

const hasAll = (text, words) => words.every(word => text.toLowerCase().includes(word));

function bySeverity(items) {
  const count = severity => items.filter(item => item.querySelector(`.severity.${severity}`)).length;
  return ['high', 'medium', 'low'].filter(count).map(severity => `${count(severity)} ${severity}`).join(', ');
}

const faultLists = [...document.querySelectorAll('section:has(> .faults)')].map(section => {
  const [first, others] = section.querySelectorAll('.faults');
  return {section, first, others, room: others ? first.children.length : Infinity, items: [...section.querySelectorAll('li')]};
});

function filterFaults({section, first, others, room, items}, words, backend) {
  const nearest = item => Math.min(...[...item.querySelectorAll('.who b, .ops a')].map(name => nearness(name.textContent, words)));
  const shown = items.filter(item => (!backend || item.dataset.backend === backend) && hasAll(item.textContent, words))
      .sort((a, b) => nearest(a) - nearest(b));
  first.replaceChildren(...shown.slice(0, room));
  section.hidden = !shown.length;
  section.querySelector('h2 .muted')?.replaceChildren(`${plural(shown.length, 'fault')}: ${bySeverity(shown)}`);
  if (others) {
    const rest = shown.slice(room);
    others.replaceChildren(...rest);
    others.parentElement.hidden = !rest.length;
    others.previousElementSibling.textContent = `${rest.length} more: ${bySeverity(rest)}`;
  }
  return shown.length;
}

const matrixRows = new Map(matrices.map(matrix => [matrix, [...matrix.querySelectorAll('tbody tr')]]));

function filterMatrix(matrix, words, backend, tag) {
  const heads = [...matrix.querySelector('thead tr').cells];
  const unwanted = heads.map((head, i) => i > 0 && Boolean(backend) && head.dataset.backend !== backend);
  for (const row of matrix.querySelectorAll('tr')) [...row.cells].forEach((cell, i) => cell.hidden = unwanted[i]);
  for (const row of matrixRows.get(matrix)) {
    const fits = link => (!tag || `${row.dataset.tags} ${link.dataset.tags}`.split(' ').includes(tag)) &&
        hasAll(`${row.cells[0].textContent} ${heads[link.parentElement.cellIndex].textContent}`, words);
    row.hidden = ![...row.querySelectorAll('td:not([hidden]) a')].some(fits);
  }
  const rank = row => nearness(row.cells[0].textContent, words);
  matrix.querySelector('tbody').replaceChildren(...matrixRows.get(matrix).toSorted((a, b) => rank(a) - rank(b)));
  const shown = visibleRows(matrix);
  matrix.hidden = !shown.length;
  matrix.style.order = shown.length && rank(shown[0]);
  makeTabStop(matrix, shown[0]?.querySelector('td:not([hidden]) a'));
  return shown.length;
}

function applyFilters() {
  const {search, backend, filter} = controls.elements;
  const words = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const {verdict, tally, tone} = backend.selectedOptions[0].dataset;
  Object.assign(document.querySelector('h1'), {textContent: verdict, className: tone});
  document.getElementById('tally').textContent = tally;
  for (const part of document.querySelectorAll('.card, .passes')) part.hidden = Boolean(backend.value) && part.dataset.backend !== backend.value;
  const faults = faultLists.reduce((sum, list) => sum + filterFaults(list, words, backend.value), 0);
  document.getElementById('no-faults').hidden = faults > 0 || !words.length;
  if (!matrices.length) return;
  const shown = matrices.reduce((sum, matrix) => sum + filterMatrix(matrix, words, backend.value, filter.value), 0);
  const total = document.querySelectorAll('.matrix tbody tr').length;
  document.getElementById('shown').value = shown ? `${whole(shown)} of ${plural(total, 'row')}` : 'Nothing matches';
  fitMatrices();
}

function readFilters() {
  const given = new URLSearchParams(place().query);
  for (const [field, name] of Object.entries(FIELDS)) {
    if (controls.elements[field]) controls.elements[field].value = given.get(name) ?? '';
  }
  if (controls.elements.backend.selectedIndex < 0) controls.elements.backend.value = '';
  applyFilters();
}

function filtersAsQuery() {
  const pairs = Object.entries(FIELDS).map(([field, name]) => [name, controls.elements[field]?.value]);
  return String(new URLSearchParams(pairs.filter(([, value]) => value)));
}

if (controls) {
  controls.addEventListener('input', ({target}) => {
    applyFilters();
    rewriteAddress('replaceState', history.state, {query: filtersAsQuery()});
    if (target.name === 'filter') document.getElementById('coverage').scrollIntoView();
  });
  controls.addEventListener('submit', event => event.preventDefault());
  addEventListener('hashchange', () => place().query !== filtersAsQuery() && readFilters());
  addEventListener('keydown', event => {
    if (event.key !== '/' || dialog.open || event.target === controls.elements.search) return;
    event.preventDefault();
    controls.elements.search.focus();
  });
  new ResizeObserver(() => document.documentElement.style.setProperty('--controls', `${controls.offsetHeight}px`)).observe(controls);
  readFilters();
}
