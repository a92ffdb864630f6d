// Search and filters for the failures and the coverage matrices, and arrow keys for those.

const controls = document.getElementById('controls');
const matrices = [...document.querySelectorAll('.matrix')];
const visibleRows = matrix => [...matrix.querySelectorAll('tbody tr:not([hidden])')];

/** A matrix is one stop for Tab; the arrow keys move within it. */
function makeTabStop(matrix, link) {
  for (const other of matrix.querySelectorAll('a:not([tabindex="-1"])')) other.tabIndex = -1;
  if (link) link.tabIndex = 0;
}

function filterFailures(matches, backend, isActive) {
  for (const item of document.querySelectorAll('.faults li, .card')) {
    const isCard = item.matches('.card');
    item.hidden = Boolean(backend) && item.dataset.backend !== backend || !isCard && !matches(item.textContent);
  }
  for (const list of document.querySelectorAll('.faults')) list.hidden = !list.querySelector('li:not([hidden])');
  for (const rest of document.querySelectorAll('.rest')) {
    if (isActive !== rest.classList.contains('searched')) rest.open = rest.classList.toggle('searched');
  }
}

function filterMatrix(matrix, matches, backend, tag) {
  const heads = [...matrix.querySelector('thead tr').cells];
  const unwanted = heads.map((head, i) => i > 0 && Boolean(backend) && head.dataset.backend !== backend);
  for (const row of matrix.querySelectorAll('tr')) [...row.cells].forEach((cell, i) => cell.hidden = unwanted[i]);
  for (const row of matrix.querySelectorAll('tbody tr')) {
    const tags = [...row.querySelectorAll('td:not([hidden]) a')].map(link => link.dataset.tags ?? '');
    const tagged = !tag || [row.dataset.tags, ...tags].join(' ').split(' ').includes(tag);
    row.hidden = !tags.length || !tagged || !matches(row.cells[0].textContent);
  }
  const shown = visibleRows(matrix);
  matrix.hidden = !shown.length;
  makeTabStop(matrix, shown[0]?.querySelector('td:not([hidden]) a'));
  return shown.length;
}

function applyFilters() {
  const {search, backend, filter} = controls.elements;
  const words = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const matches = text => !words.length || words.some(word => text.toLowerCase().includes(word));
  filterFailures(matches, backend.value, Boolean(words.length || backend.value));
  if (!matrices.length) return;
  const shown = matrices.reduce((sum, matrix) => sum + filterMatrix(matrix, matches, backend.value, filter.value), 0);
  const total = document.querySelectorAll('.matrix tbody tr').length;
  document.getElementById('shown').value = shown ? `${whole(shown)} of ${plural(total, 'row')}` : 'Nothing matches';
}

/** The links that a key could lead to from this cell, nearest first. */
function linksToward(key, matrix, cell) {
  const rows = visibleRows(matrix), row = cell.parentElement;
  const across = [...row.cells], down = rows.map(other => other.cells[cell.cellIndex]);
  const [x, y] = [cell.cellIndex, rows.indexOf(row)];
  const cells = {
    ArrowLeft: across.slice(0, x).reverse(), ArrowRight: across.slice(x + 1),
    ArrowUp: down.slice(0, y).reverse(), ArrowDown: down.slice(y + 1),
    Home: down, End: [...down].reverse(),
  }[key];
  return cells?.filter(other => !other.hidden).map(other => other.querySelector('a')).filter(Boolean);
}

for (const matrix of matrices) {
  matrix.addEventListener('focusin', event => event.target.matches('a') && makeTabStop(matrix, event.target));
  matrix.addEventListener('keydown', event => {
    const cell = event.target.closest('td');
    const links = cell && !event.altKey && linksToward(event.key, matrix, cell);
    if (!links) return;
    event.preventDefault();
    links[0]?.focus();
  });
}

if (controls) {
  addEventListener('input', applyFilters);
  controls.addEventListener('submit', event => event.preventDefault());
  addEventListener('keydown', event => {
    if (event.key !== '/' || dialog.open || event.target === controls.elements.search) return;
    event.preventDefault();
    controls.elements.search.focus();
  });
  applyFilters();
}
