# Completions for run. It is asked each time, so they are never out of date.

_run() {
  local line=${COMP_LINE:0:COMP_POINT} words offer
  # shellcheck disable=SC2162  # so that a backslash keeps a space in its word
  read -a words <<<"$line"
  [[ $line != *[^\\][[:space:]] ]] || words+=("")
  # bash replaces only what follows an = or a colon.
  local typed=${words[${#words[@]} - 1]} kept=
  [[ $typed != *[=:]* ]] || kept=${typed%"${typed##*[=:]}"}
  COMPREPLY=()
  while IFS=$'\t' read -r offer _; do
    if [[ $offer == :files ]]; then
      compopt -o default 2>/dev/null
    else
      [[ $offer != *= ]] || compopt -o nospace 2>/dev/null
      COMPREPLY+=("$(printf %q "${offer#"$kept"}")")
    fi
  done < <("${words[0]/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}

complete -F _run run
