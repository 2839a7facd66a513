#include "init/known_options.hpp"

#include <algorithm>
#include <ranges>

namespace run::init {

const KnownOptions kSlurmOptions{
    .with_value =
        "A:account acctg-freq a:array batch bb bbf b:begin D:chdir cluster-constraint M:clusters comment "
        "C:constraint container container-id container-image container-mounts container-name "
        "container-workdir container-env container-save S:core-spec cores-per-socket cpu-bind cpu-freq "
        "cpus-per-gpu c:cpus-per-task deadline delay-boot d:dependency m:distribution environment epilog "
        "e:error x:exclude export export-file B:extra-node-info gpu-bind gpu-freq G:gpus gpus-per-node "
        "gpus-per-socket gpus-per-task gres gres-flags het-group hint i:input J:job-name jobid L:licenses "
        "mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi network F:nodefile "
        "w:nodelist N:nodes n:ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket "
        "open-mode o:output p:partition prefer priority profile prolog q:qos r:relative reservation segment "
        "signal slurmd-debug sockets-per-node switches task-epilog task-prolog tasks-per-node thread-spec "
        "T:threads threads-per-core t:time time-min tmp tres-bind tres-per-task W:wait wait-all-nodes wckey "
        "wrap",
    .without_value =
        "bcast compress container-mount-home container-remap-root container-writable contiguous "
        "X:disable-status exact exclusive get-user-env H:hold I:immediate K:kill-on-bad-exit l:label "
        "multi-prog nice no-container-entrypoint no-container-mount-home no-container-remap-root k:no-kill "
        "no-requeue O:overcommit overlap s:oversubscribe parsable E:preserve-env propagate pty Q:quiet "
        "quit-on-interrupt reboot requeue resv-ports spread-job test-only u:unbuffered use-min-nodes "
        "v:verbose"};

namespace {

struct OptionKind {
  std::string name;
  bool takes_value = false;
};

// Finds an option by its letter, its full name, or an unambiguous prefix of its name.
std::optional<OptionKind> look_up(const KnownOptions& known, const std::string& written, bool is_letter) {
  const std::string wanted = replace_all(written, "_", "-");
  std::vector<OptionKind> longer;
  for (const bool takes_value : {true, false}) {
    for (const std::string& entry : split(takes_value ? known.with_value : known.without_value, ' ')) {
      OptionKind kind{split(entry, ':').back(), takes_value};
      if (is_letter ? entry.starts_with(wanted + ":") : kind.name == wanted) return kind;
      if (!is_letter && wanted.size() > 2 && kind.name.starts_with(wanted)) longer.push_back(kind);
    }
  }
  return longer.size() == 1 ? std::optional(longer.front()) : std::nullopt;
}

// The text that a word is known to start with, and whether that text is the whole word.
struct KnownStart {
  std::string text;
  bool is_whole = false;
};

KnownStart known_start(const plan::Word& word, const Variables& variables) {
  KnownStart start{.is_whole = variables.value_of(word).has_value()};
  for (const plan::Piece& piece : variables.fill_in(word.raw)) {
    if (piece.is_expansion) break;
    start.text += piece.text;
  }
  return start;
}

class OptionReader {
 public:
  OptionReader(plan::Words& words, size_t at, const KnownOptions& known, const Variables& variables)
      : words_(words), at_(at), known_(known), variables_(variables) {}

  OptionList read() {
    while (!list_.unclear_word && has_next()) {
      const KnownStart start = known_start(words_[at_], variables_);
      if (!start.text.starts_with('-')) {
        // $HOME/bin/python and $NAME.py are not options, whatever they start with.
        const bool is_file = contains_any(variables_.known_end(words_[at_]), {"/", ".py", ".sh"});
        if (start.text.empty() && !is_file) list_.unclear_word = words_[at_].raw;
        break;
      }
      const plan::Word word = take();
      if (start.text == "--" && start.is_whole) break;
      const bool is_long = start.text.starts_with("--") || look_up(known_, start.text.substr(1), false);
      is_long ? read_long(start, word.raw) : read_letters(start, word.raw);
      if (list_.unclear_word) words_.insert(words_.begin() + static_cast<ptrdiff_t>(at_), word);
    }
    return list_;
  }

 private:
  bool has_next() {
    expand_lists(words_, at_, variables_);
    return at_ < words_.size();
  }

  plan::Word take() {
    plan::Word word = words_[at_];
    words_.erase(words_.begin() + static_cast<ptrdiff_t>(at_));
    return word;
  }

  void add(WrittenOption option, const std::string& value, bool is_certain) {
    option.value = is_certain ? std::optional(value) : std::nullopt;
    option.has_unknown_value = !is_certain;
    list_.options.push_back(std::move(option));
  }

  void add_with_next_word(const std::string& name, const std::string& text) {
    if (!has_next()) return list_.options.push_back({.name = name, .text = text});
    const plan::Word word = take();
    const auto value = variables_.value_of(word);
    add({.name = name, .text = text + " " + word.raw}, value.value_or(""), value.has_value());
  }

  void read_long(const KnownStart& start, const std::string& text) {
    const size_t dashes = start.text.starts_with("--") ? 2 : 1;
    const size_t equals = start.text.find('=');
    const std::string written = start.text.substr(0, equals).substr(dashes);
    const auto kind = look_up(known_, written, false);
    const WrittenOption option{
        .name = kind ? kind->name : written, .text = text, .is_known = kind.has_value()};
    if (equals != std::string::npos) return add(option, start.text.substr(equals + 1), start.is_whole);
    if (start.is_whole && kind && kind->takes_value) return add_with_next_word(kind->name, text);
    if (start.is_whole && (kind || !has_next() || words_[at_].text.starts_with("--")))
      return list_.options.push_back(option);
    list_.unclear_word = text;
  }

  // Reads short options, as in -ul or -N2.
  void read_letters(const KnownStart& start, const std::string& text) {
    for (size_t at = 1; at < start.text.size(); ++at) {
      const auto kind = look_up(known_, start.text.substr(at, 1), true);
      if (!kind) break;
      const std::string rest = start.text.substr(at + 1);
      const bool is_last = rest.empty() && start.is_whole;
      if (kind->takes_value && is_last) return add_with_next_word(kind->name, text);
      if (kind->takes_value || parse_count(rest))
        return add({.name = kind->name, .text = text}, rest, start.is_whole);
      list_.options.push_back({.name = kind->name, .text = "-" + start.text.substr(at, 1)});
      if (is_last) return;
    }
    list_.unclear_word = text;
  }

  plan::Words& words_;
  size_t at_;
  const KnownOptions& known_;
  const Variables& variables_;
  OptionList list_;
};

}  // namespace

const WrittenOption* OptionList::find(const Strings& names) const {
  for (const WrittenOption& option : options | std::views::reverse) {
    if (has(names, option.name)) return &option;
  }
  return nullptr;
}

OptionList take_options(plan::Words& words, size_t at, const KnownOptions& known,
                        const Variables& variables) {
  return OptionReader(words, at, known, variables).read();
}

void expand_lists(plan::Words& words, size_t at, const Variables& variables) {
  constexpr int kMaxLists = 100;
  for (int opened = 0; opened < kMaxLists && at < words.size(); ++opened) {
    const auto list = variables.words_of(words[at]);
    if (!list) return;
    words.insert(words.erase(words.begin() + static_cast<ptrdiff_t>(at)), list->begin(), list->end());
  }
}

}  // namespace run::init
