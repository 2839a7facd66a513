# recovery.setup_timeout: the timer kills the command that is running, which then counts as failed.
_run_time_lines() {
  trap 'kill -KILL $(jobs -p) 2>/dev/null; wait 2>/dev/null; exit' TERM
  sleep {{seconds}} &
  wait $!
  trap '' TERM
  echo "run: {{key}} has taken longer than recovery.setup_timeout ({{limit}})" >&2
  local family=($$) next child
  for ((next = 0; next < ${#family[@]}; next++)); do
    for child in $(cat "/proc/${family[next]}"/task/*/children 2>/dev/null); do
      ((child == BASHPID)) || family+=("$child")
    done
  done
  kill -ALRM $$
  kill -KILL "${family[@]:1}" 2>/dev/null
}
_run_time_lines & _run_timer=$!; disown
_run_stop_timer() { kill "$_run_timer"; while kill -0 "$_run_timer"; do sleep 0.01; done; } 2>/dev/null
trap _run_failed ALRM
