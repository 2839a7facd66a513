#include "coordinator/membership.hpp"
#include "protocol/dialer.hpp"
#include "support.hpp"

namespace run::coordinator {
namespace {

TEST(Membership, NamesWhoIsMissing) {
  Membership members({.hosts = {"a", "b", "c"}, .tasks_per_node = {1, 2, 2}, .world_size = 5});
  EXPECT_EQ(members.add(0, {.worker = 0, .node = 0}, {}), std::nullopt);
  EXPECT_EQ(members.add(0, {.worker = 3, .node = 1}, {}), std::nullopt);
  EXPECT_EQ(members.missing(), "b (1 of 2), c");
  EXPECT_THAT(members.missing_hosts(), ElementsAre("b", "c"));
  EXPECT_EQ(Membership({.world_size = 2}).missing(), "workers 0, 1");
  EXPECT_THAT(Membership({.world_size = 1000}).missing(), testing::EndsWith("19 and 980 more"));
}

TEST(Membership, CountsNoOneTwiceAndNoOneExtra) {
  Membership members({.hosts = {"a", "b"}, .tasks_per_node = {1, 1}, .world_size = 2});
  members.add(0, {.worker = 0, .node = 0}, {});
  for (const auto& [worker, node] : {std::pair{0, 1}, {1, 0}, {2, 1}, {-1, 1}, {1, 2}})
    EXPECT_TRUE(members.add(0, {worker, node}, {}));
  EXPECT_EQ(members.arrived(), 1);
}

TEST(Dialer, PassesASilentPortAndAnotherJobsCoordinator) {
  const protocol::Credentials ours{"0123456789abcdef", "job 1"};
  const protocol::Credentials theirs{ours.key, "job 2"};
  const Address loopback = resolve("127.0.0.1").front();
  const std::array listeners{try_listen(0, loopback), try_listen(0, loopback), try_listen(0, loopback)};
  Loop loop;
  std::vector<std::unique_ptr<protocol::Link>> links;
  std::string heard_by;
  const auto serve = [&](const Fd& listener, const protocol::Credentials& credentials) {
    return loop.watch(listener.get(), [&] {
      const protocol::Link::Handlers handlers{.message = [&](const auto&) { heard_by = credentials.scope; }};
      links.push_back(std::make_unique<protocol::Link>(loop, accept_connection(listener),
                                                       protocol::Role::kListener, credentials, handlers));
    });
  };
  const std::array watches{serve(listeners[1], theirs), serve(listeners[2], ours)};
  const std::vector ports{address_of(listeners[0]).port(), address_of(listeners[1]).port(),
                          address_of(listeners[2]).port()};
  std::unique_ptr<protocol::Dialer> dialer;
  dialer = std::make_unique<protocol::Dialer>(loop, "127.0.0.1", ports, ours,
                                              [&](std::unique_ptr<protocol::Link> link) {
                                                link->set_handlers({});
                                                links.emplace_back(std::move(link))->send(protocol::Done{});
                                                dialer.reset();
                                              });
  const Loop::Handle limit = loop.after(std::chrono::minutes(1), [&] { heard_by = "no one"; });
  loop.run_until([&] { return !heard_by.empty(); });
  EXPECT_EQ(heard_by, "job 1");
}

}  // namespace
}  // namespace run::coordinator
