#compdef run
# Completions for run. It is asked each time, so they are never out of date.

_run() {
  local line word help
  local -a offers keys
  for line in "${(@f)$(${(Q)~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}"; do
    word=${${line%%$'\t'*}//:/\\:} help=${${(M)line%%$'\t'*}/$'\t'/:}
    if [[ $line == :files ]]; then
      compset -P '*='
      _files
    elif [[ $word == *= ]]; then
      keys+=("$word$help")
    elif [[ -n $word ]]; then
      offers+=("$word$help")
    fi
  done
  _describe run offers -- keys -S ''
}

if [[ $funcstack[1] == _run ]]; then _run "$@"; else compdef _run run; fi
