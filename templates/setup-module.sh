# shellcheck source=/dev/null
type module &>/dev/null || module() {
  unset -f module
  for file in "${MODULESHOME:-}/init/bash" /etc/profile.d/*lmod.sh /etc/profile.d/modules.sh; do
    if [[ -f $file ]] && ! type module &>/dev/null; then . "$file"; fi
  done
  module "$@"
}
