// The commands for whole models.

export function modelCommands(runtime) {
  return {};
}
