// The page: tries every backend, and says what it found in words for someone who isn't a developer.

import {toResults} from './results.js';
import {tryBackend} from './trial.js';

const NAMES = {
  webgpu: ['WebGPU', 'graphics chip'],
  webgl: ['WebGL', 'graphics chip'],
  wasm: ['WebAssembly', 'processor'],
  cpu: ['JavaScript', 'processor'],
};
const BADGES = {
  'pass': 'Works',
  'fail': 'Fails',
  'uncovered': 'Runs',
  'unavailable': 'Not available',
  'harness-error': 'Not tested',
};
const EXPLANATIONS = {
  'pass': 'It gave the right answers.',
  'uncovered': 'It ran to the end, but its answers could not be confirmed.',
  'unavailable': 'This browser does not offer it to this test.',
  'harness-error': 'Part of the test is missing or damaged.',
};
const FAILURES = {
  timeout: 'It stopped responding.',
  crash: 'The graphics chip stopped working in the middle of the test.',
  missing: 'It lacks something that the model needs.',
  error: 'It stopped with an error.',
};

const find = id => document.getElementById(id);

function listed(trials) {
  const names = trials.map(({backend}) => NAMES[backend][0]), last = names.pop();
  return names.length ? `${names.join(', ')} or ${last}` : last;
}

function verdictOf(trials) {
  const having = (...statuses) => trials.filter(({status}) => statuses.includes(status));
  const failed = having('fail'), passed = having('pass'), working = [...passed, ...having('uncovered')];
  const [untested] = having('harness-error');
  if (failed.length && working.length) {
    const instead = `It ${passed.length ? 'works' : 'runs'} with ${listed(working.slice(0, 1))}, so the app can use that instead.`;
    const rest = untested ? ` Not tested with ${listed(having('harness-error'))}. ${untested.reason}` : '';
    return ['mixed', `The model does not work with ${listed(failed)} on this device`, instead + rest];
  }
  if (untested) {
    const which = trials.every(trial => trial.status === 'harness-error') ? '' : ` with ${listed(having('harness-error'))}`;
    return ['unknown', `Not tested${which}`, `This says nothing about your device. ${untested.reason}`];
  }
  if (failed.length) {
    return ['fail', 'The model does not work on this device', 'Updating your browser, or using another, may help.'];
  }
  if (passed.length) {
    return ['pass', 'The model works on this device', 'No problem was found.'];
  }
  return working.length ?
      ['unknown', 'The model runs on this device', 'It ran to the end, but this test cannot confirm its answers.'] :
      ['unknown', 'The model could not be tested in this browser', 'Updating your browser, or using another, may help.'];
}

function addRow(backend) {
  const row = find('row').content.firstElementChild.cloneNode(true);
  const set = (part, text) => row.querySelector(`.${part}`).textContent = text;
  row.id = backend;
  set('name', NAMES[backend][0]);
  set('hardware', NAMES[backend][1]);
  find('backends').append(row);
  return {
    showPhase(phase) {
      set('badge', 'Testing…');
      set('explanation', `Now at ${phase}.`);
    },
    showTrial({status, kind, reason, device, times}) {
      row.dataset.state = status;
      set('badge', BADGES[status]);
      set('explanation', EXPLANATIONS[status] ?? FAILURES[kind] ?? 'It gave wrong answers.');
      const speed = 'steady' in times && `warm-up ${times.first_run} ms, then ${times.steady} ms a run`;
      set('technical', [reason, device, speed].filter(Boolean).join('\n'));
      row.querySelector('details').hidden = false;
    },
  };
}

function offer(results) {
  const text = JSON.stringify(results, null, 1) + '\n';
  find('download').href = URL.createObjectURL(new Blob([text], {type: 'application/json'}));
  find('results').value = text;
  find('results').onfocus = ({target}) => target.select();
  find('send').hidden = false;
}

/** Resolves to the verdict: its state, headline and advice. */
export async function testDevice(folder) {
  const {manifest} = folder, backends = Object.keys(manifest.backends), trials = [];
  find('subject').textContent = `${manifest.subject} · ${manifest.runtime.title} ${manifest.runtime.release}`;
  const rows = backends.map(addRow);
  for (const [index, backend] of backends.entries()) {
    find('progress').value = index / backends.length;
    trials.push(await tryBackend(folder, backend, {onPhase: rows[index].showPhase}));
    rows[index].showTrial(trials[index]);
  }
  offer(toResults(manifest, trials));
  return verdictOf(trials);
}
