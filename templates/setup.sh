
# {{key}}: a line that fails ends the run. Inside the scripts that a line sources, commands may fail.
set -o pipefail
{{start_timer}}run_line() { local status=$?; ((status == 0)) || _run_failed; _run_line=$1; }
_run_failed() { trap - EXIT; {{stop_timer}}{{on_failure}}; exit 1; }
trap '[[ ${BASH_SOURCE[0]:-$0} != "$0" ]] || _run_failed' ERR; trap _run_failed EXIT
trap 'trap - EXIT; exit 130' HUP INT TERM
{{lines}}
run_line end; {{stop_timer}}trap - ERR HUP INT TERM EXIT

