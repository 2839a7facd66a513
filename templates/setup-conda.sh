declare -F {{tool}} >/dev/null || {{tool}}() {
  unset -f {{tool}}
  eval "$("$(type -P {{tool}} || echo "{{fallback}}")" {{hook}})" && {{tool}} "$@"
}
