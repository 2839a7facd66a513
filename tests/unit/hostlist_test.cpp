#include "layout/hostlist.hpp"

#include <dlfcn.h>

#include "property.hpp"
#include "slurm/library.hpp"
#include "support.hpp"

namespace run::layout {
namespace {

TEST(Hosts, AreCompressedInTheirOrder) {
  for (const char* list : {"", "gpu01", "a,b", "n[8-10,12,3]", "n[098-101],m7,n1", "n[1,01,001,1]",
                           "n1-ib,n2-ib", "7,8", "r1n[1-2],r2n[1-2]", "nid[000001-010000]"})
    EXPECT_EQ(compress_hosts(expand_hosts(list)), list);
}

TEST(Hosts, KeepPrefixPaddingOrderAndRepeats) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"linux[1,2]", "linux1 linux2"},
      {"alpha,beta,gamma", "alpha beta gamma"},
      {"jean-zay-ia[810-811]", "jean-zay-ia810 jean-zay-ia811"},
      {"n[009-011]", "n009 n010 n011"},
      {"n[8-10]", "n8 n9 n10"},
      {"compute+b24_[1-2]", "compute+b24_1 compute+b24_2"},
      {"compute:b24_[1-2]", "compute:b24_1 compute:b24_2"},
      {"h_[1-3,2-4]", "h_1 h_2 h_3 h_2 h_3 h_4"},
      {"n[1-2]-ib", "n1-ib n2-ib"},
      {"a b\tc\nd,,", "a b c d"},
      {"r[0-1]n[1-2]", "r0n1 r0n2 r1n1 r1n2"},
      {"a[1-2]b[1-2]c[1-2]", "a1b1c1 a1b1c2 a2b1c1 a2b1c2 a1b2c1 a1b2c2 a2b2c1 a2b2c2"}};
  for (const auto& [list, hosts] : cases) EXPECT_EQ(join(expand_hosts(list), " "), hosts);
}

TEST(Hosts, BrokenAndBoundlessListsAreRefused) {
  for (const char* list : {"n[01", "n]", "n[]", "n[3-1]", "n[a-c]", "n[-1]", "n[1-2-3]", "n[[1]]", "n[1,]",
                           "n[0-9999999]", "n[0-9223372036854775807]", "a[1-2000]b[1-2000]"}) {
    EXPECT_THROW(expand_hosts(list), UsageError) << list;
  }
}

TEST(Counts, Expand) {
  EXPECT_THAT(expand_counts("1(x2)"), ElementsAre(1, 1));
  EXPECT_THAT(expand_counts("2(x3),1"), ElementsAre(2, 2, 2, 1));
  for (const char* list : {"", "2,", "2(x)", "2(x0)", "2(3)", "(x2)", "2(x3", "-1", "1(x99999999999)"}) {
    EXPECT_THROW(expand_counts(list), UsageError) << list;
  }
}

TEST(Counts, ExpandWhatSlurmWouldCompress) {
  check_property([] {
    Strings items;
    std::vector<int> counts;
    for (const auto& [count, times] : *rc::gen::nonEmpty<std::vector<std::pair<uint8_t, uint8_t>>>()) {
      items.push_back(times == 0 ? fmt::format("{}", count) : fmt::format("{}(x{})", count, times + 1));
      counts.insert(counts.end(), times + 1U, count);
    }
    RC_ASSERT(expand_counts(join(items, ",")) == counts);
  });
}

Strings expand_with_slurm(void* library, const std::string& list) {
  const auto create = reinterpret_cast<void* (*)(const char*)>(dlsym(library, "slurm_hostlist_create"));
  const auto shift = reinterpret_cast<char* (*)(void*)>(dlsym(library, "slurm_hostlist_shift"));
  const auto destroy = reinterpret_cast<void (*)(void*)>(dlsym(library, "slurm_hostlist_destroy"));
  Strings hosts;
  void* handle = create(list.c_str());
  if (handle == nullptr) return hosts;
  while (const std::unique_ptr<char, void (*)(void*)> host{shift(handle), std::free})
    hosts.emplace_back(host.get());
  destroy(handle);
  return hosts;
}

int pick(int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

// A list that every version of Slurm takes: older ones allow no text after the last bracket.
std::string random_list() {
  std::string list;
  for (int patterns = pick(1, 3); patterns > 0; --patterns) {
    const auto word = rc::gen::element<std::string>("n", "gpu-", "r1c", "a_b", "x+y", "h.", "node0", "nid00");
    const int brackets = pick(0, 4);
    if (brackets == 0) list += *word + *rc::gen::element<std::string>("", "7", "007", "10");
    for (int i = 0; i < brackets; ++i) {
      Strings ranges(static_cast<size_t>(pick(1, 2)));
      for (std::string& range : ranges) {
        const int low = *rc::gen::element(0, 1, 7, 8, 9, 10, 98, 99, 100, 999) + pick(0, 1);
        range = fmt::format("{:0{}}", low, pick(1, 4));
        if (pick(0, 2) > 0) range += fmt::format("-{:0{}}", low + pick(0, 2), pick(1, 4));
      }
      list += *word + "[" + join(ranges, ",") + "]";
    }
    if (patterns > 1) list += *rc::gen::element<std::string>(",", " ", "\t", ", ");
  }
  return list;
}

TEST(Hosts, ExpandAsLibslurmDoes) {
  const slurm::Library slurm(current_env());
  void* library = nullptr;
  for (const std::string& name : slurm.candidates()) {
    if (library == nullptr) library = dlopen(name.c_str(), RTLD_LAZY);
  }
  if (library == nullptr && lookup(current_env(), "CI")) FAIL() << "libslurm is not installed";
  if (library == nullptr) GTEST_SKIP() << "libslurm is not installed";
  check_property([&] {
    const std::string list = random_list();
    RC_LOG(list);
    RC_ASSERT(expand_hosts(list) == expand_with_slurm(library, list));
  });
}

}  // namespace
}  // namespace run::layout
