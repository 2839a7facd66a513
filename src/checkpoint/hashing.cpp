#include "checkpoint/hashing.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "store/hash.hpp"

namespace run::checkpoint {
namespace {

// Small files mostly wait for the disk or the file server, which serves many waits at once.
constexpr size_t kHashingThreads = 16;
constexpr uint64_t kWorthAThread = uint64_t{4} << 20;

// Another node may have written the files, after this one has last looked at their folders.
void refresh_folders(const protocol::HashFiles& request) {
  const fs::path dir = request.dir;
  std::set<fs::path> folders;
  for (const protocol::FileToHash& file : request.files) folders.insert((dir / file.name).parent_path());
  for (const fs::path& folder : folders) refresh_down_to(folder, dir.parent_path().parent_path());
}

protocol::FileHash hash_one(const fs::path& path, const protocol::FileToHash& wanted, bool sync,
                            const std::function<void()>& on_progress) {
  refresh(path);
  const Fd file = open_file(path, O_RDONLY);
  // The disk writes a large file while we hash it.
  std::future<void> synced =
      std::async(sync && wanted.size >= kWorthAThread ? std::launch::async : std::launch::deferred, [&] {
        if (sync && fsync(file.get()) != 0 && errno != EINVAL && errno != EROFS)
          throw_errno("cannot sync " + path.string());
      });
  auto [whole, parts] = store::hash_with_parts(file, wanted.part_ends, on_progress);
  synced.get();
  return {whole.size, std::move(whole.hash), std::move(parts)};
}

}  // namespace

std::vector<protocol::FileHash> hash_with_progress(const protocol::HashFiles& request,
                                                   const std::function<void()>& on_progress) {
  refresh_folders(request);
  std::vector<protocol::FileHash> hashes(request.files.size());
  for_each_index(hashes.size(), kHashingThreads, [&](size_t index) {
    const protocol::FileToHash& file = request.files[index];
    hashes[index] = hash_one(fs::path(request.dir) / file.name, file, request.sync, on_progress);
  });
  return hashes;
}

std::vector<protocol::FileHash> hash_here(const protocol::HashFiles& request) {
  return hash_with_progress(request, [] {});
}

}  // namespace run::checkpoint
