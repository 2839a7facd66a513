
# {{key}}: a line that fails ends the run. Inside the scripts that a line sources, commands may fail.
set -o pipefail
run_line() { local status=$?; ((status == 0)) || exit "$status"; run_line=$1; }
trap '[[ ${BASH_SOURCE[0]:-$0} != "$0" ]] || exit 1' ERR
trap 'trap - EXIT; exit 130' HUP INT TERM
run_failed() { {{on_failure}}; }; trap run_failed EXIT
{{lines}}
run_line end; trap - ERR HUP INT TERM EXIT

