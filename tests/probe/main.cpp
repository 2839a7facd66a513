#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "probe.hpp"
#include "run/c10d.hpp"

namespace probe {

void report(const run::Session& session, const std::map<std::string, at::Tensor>& tensors) {
  torch::nn::Module holder;
  for (const auto& [name, tensor] : tensors) holder.register_buffer(name, tensor.detach());
  session.save(
      "rank-" + std::to_string(session.rank()) + ".safetensors",
      [&](const std::filesystem::path& file) { run::save_weights(holder, file); }, run::On::kEveryRank);
}

namespace {

// From "2 0,1 3".
std::vector<std::vector<int>> lists_in(const std::string& text) {
  std::vector<std::vector<int>> lists;
  std::istringstream all(text);
  for (std::string list; std::getline(all, list, ',');) {
    std::istringstream ranks(list);
    lists.emplace_back(std::istream_iterator<int>(ranks), std::istream_iterator<int>());
  }
  return lists;
}

void groups(run::Session& session) {
  const run::Group& world = session.world();
  const auto own = [&] {
    return at::full({}, session.rank(), at::TensorOptions(session.device()).dtype(at::kLong));
  };
  const auto members = [&](const run::Group& group) { return at::stack(group.all_gather(own())); };
  std::map<std::string, at::Tensor> seen{
      {"sum", own()}, {"max", own()}, {"root", own()}, {"shared", at::rand({4})}};
  world.all_reduce(seen["sum"]);
  world.all_reduce(seen["max"], run::Group::Op::kMax);
  world.broadcast(seen["root"], world.size() - 1);
  seen["uneven"] = at::cat(world.all_gather(own().expand({session.rank(), 2})));
  seen["node"] = members(session.node());
  if (session.config().has("params.lists"))
    seen["part"] = members(world.split(lists_in(session.config().get<std::string>("params.lists"))));
  session.seed_rank();
  seen["own"] = at::rand({4});
  seen["flags"] = at::tensor({session.local_rank(), int{session.is_main()}, int{session.is_local_main()}});
  seen["seed"] = at::tensor(session.seed());
  report(session, seen);
  session.print("from the main rank");
  session.print("from every rank", run::On::kEveryRank);
  session.save("notes/main.txt",
               [&](const std::filesystem::path& file) { std::ofstream(file) << session.rank(); });
  session.log(7, {{"rank", session.rank()}});
}

// Rank 0 has params.cut of the 11 samples, and the last rank has the rest.
void batch_norm(run::Session& session) {
  const int64_t begin = session.is_main() ? 0 : session.config().get<int64_t>("params.cut");
  const int64_t end =
      session.rank() + 1 == session.world_size() ? 11 : session.config().get<int64_t>("params.cut");
  const auto own = [&](const at::Tensor& all) { return all.slice(0, begin, end).to(session.device()); };
  run::SyncBatchNorm norm(session.world(), 4);
  norm->weight.detach().copy_(waves({4}, 0.3) + 2);
  norm->bias.detach().copy_(waves({4}, 0.7));
  norm->to(session.device());
  const at::Tensor x = own((3 * waves({11, 4, 5, 3}, 0.37)) + 10).requires_grad_();
  const at::Tensor y = norm(x);
  (y * own(waves({11, 4, 5, 3}, 0.11))).sum().backward();
  norm->eval();
  report(session, {{"y", y},
                   {"dx", x.grad()},
                   {"dweight", norm->weight.grad()},
                   {"dbias", norm->bias.grad()},
                   {"mean", norm->running_mean},
                   {"var", norm->running_var},
                   {"evaluated", norm(x)}});
}

// One rank throws or never comes, while the others wait: in a collective, or for nothing at all.
void fail(run::Session& session) {
  const auto how = session.config().get<std::string>("params.how");
  session.world().barrier();
  if (session.rank() != session.config().get<int>("params.rank")) {
    if (how == "absent") session.world().barrier();
    if (how == "before_split") session.world().split({{2, 1, 0}});
  } else if (how == "before_split") {
    session.world().all_reduce(at::tensor({INT64_MIN, INT64_MIN}),
                               run::Group::Op::kMax);  // that of split itself
    throw std::runtime_error("the probe gives up");
  } else if (how == "exception") {
    throw std::runtime_error("the probe gives up");
  } else if (how == "number") {
    throw 7;  // NOLINT(bugprone-std-exception-baseclass): that is what is tested
  }
  while (true) pause();
}

// The slips of a newcomer.
void slip(run::Session& session) {
  struct One : run::Dataset {
    int64_t size() const override { return 8; }
    run::Batch get(std::span<const int64_t> /*indices*/) const override { return {at::ones({1})}; }
  };
  struct Reader : run::Callback {
    void on_log(run::Training& training) override { training.metrics.at("lost") += 1; }
  };
  const auto slips = session.config().get<std::vector<std::string>>("params.slips");
  const auto makes = [&](const char* name) { return std::ranges::count(slips, name) > 0; };
  if (makes("save"))
    session.save("config.toml", [](const std::filesystem::path& file) { std::ofstream(file) << 1; });
  for (int round = makes("second_model") ? 2 : 1; round > 0; --round) {
    torch::nn::Module model;
    const at::Tensor weight =
        model.register_parameter("weight", at::ones({1}, makes("half") ? at::kHalf : at::kFloat));
    run::Trainer trainer(session, model, [&](const run::Batch& /*batch*/) { return weight.square(); });
    if (makes("metric")) trainer.add("reader", std::make_shared<Reader>());
    trainer.fit(One());
    if (makes("second_fit")) trainer.fit(One());
  }
}

int with_own_group(int argc, char** argv, const char* file, int rank) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto store = c10::make_intrusive<c10d::FileStore>(file, -1);
  const auto options = Gloo::Options::create();
  options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  const c10::intrusive_ptr<c10d::Backend> own = c10::make_intrusive<Gloo>(store, rank, 2, options);
  const int status = run::main(argc, argv, {.backend = own, .store = store}, [&](run::Session& session) {
    if (run::backend_of(session.world()) != own) throw std::runtime_error("the session has another group");
    train(session);
    groups(session);
  });
  std::vector sum{at::ones({1})};
  own->allreduce(sum)->wait();
  std::cout << "the group still has " << sum[0].item<int>() << " ranks\n";
  return status;
}

int start(int argc, char** argv) {
  const char* file = std::getenv("PROBE_STORE");
  const char* rank = std::getenv("PROBE_RANK");
  if (file != nullptr && rank != nullptr) return with_own_group(argc, argv, file, std::stoi(rank));
  const std::map<std::string, std::function<void(run::Session&)>> scenarios{
      {"train", train},
      {"stall", stall},
      {"groups", groups},
      {"batch_norm", batch_norm},
      {"fail", fail},
      {"slip", slip},
      {"twice", [&](run::Session& /*session*/) { run::main(argc, argv, groups); }}};
  return run::main(argc, argv, [&](run::Session& session) {
    scenarios.at(session.config().get<std::string>("params.scenario", "train"))(session);
  });
}

}  // namespace
}  // namespace probe

// NOLINTNEXTLINE(bugprone-exception-escape): a test sees the crash
int main(int argc, char** argv) { return probe::start(argc, argv); }
