#include "cache/cache.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <latch>
#include <thread>

#include "cache/key_lock.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {
namespace {

Blob blob_holding(const std::string& payload) {
  return {{.kind = "kind", .name = "'); DROP TABLE entries; --", .target = "target"}, payload};
}

class CacheTest : public testing::Test {
 protected:
  void put(Cache& cache, const std::string& name, std::size_t size = 1000) {
    cache.find_or_make(Digest::of(name), [&] { return blob_holding(std::string(size, 'x')); });
    // File times are coarser than the clock, so each entry is given a distinct age.
    std::error_code evicted;
    std::filesystem::last_write_time(BlobFolder(scratch_.path() / "v1").path_of(Digest::of(name)),
                                     ++time_, evicted);
  }

  [[nodiscard]] CacheSettings settings(std::uint64_t capacity = 1 << 20) const {
    return {.folder = scratch_.path(), .capacity = capacity};
  }

 private:
  Scratch scratch_;
  std::chrono::time_point<std::chrono::file_clock, std::chrono::seconds> time_ =
      std::chrono::floor<std::chrono::seconds>(std::chrono::file_clock::now() -
                                               std::chrono::hours(1));
};

TEST(Blob, NoticesAnyAlteredByteAnyTruncationAndAnotherKey) {
  const Digest key = Digest::of("key");
  const std::string bytes = encode_blob(key, blob_holding("payload"));
  EXPECT_EQ(decode_blob(key, bytes).value_or(Blob{}).payload, "payload");
  EXPECT_FALSE(decode_blob(Digest::of("other"), bytes));
  EXPECT_FALSE(decode_blob(key, bytes + "x"));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string altered = bytes;
    altered[at] ^= 1;
    EXPECT_FALSE(decode_blob(key, altered)) << at;
    EXPECT_FALSE(decode_blob(key, bytes.substr(0, at))) << at;
  }
}

TEST_F(CacheTest, KeepsLabelsAsText) {
  Cache cache(settings());
  put(cache, "a");
  const auto entries = cache.stores()[0]->entries(Freshness::indexed);
  ASSERT_EQ(entries.size(), 1U);
  EXPECT_EQ(entries[0].labels.name, "'); DROP TABLE entries; --");
}

TEST_F(CacheTest, EvictsTheLeastRecentlyUsed) {
  Cache cache(settings(35000));
  for (const char* name : {"a", "b", "c"}) {
    put(cache, name, 10000);
  }
  ASSERT_TRUE(cache.find(Digest::of("a")));
  put(cache, "d", 10000);
  EXPECT_FALSE(cache.find(Digest::of("b")));
  for (const char* name : {"a", "c", "d"}) {
    EXPECT_TRUE(cache.find(Digest::of(name))) << name;
  }
  EXPECT_EQ(cache.stores()[0]->statistics("kind").evictions, 1);
}

TEST_F(CacheTest, HandsBackAnEntryLargerThanItsCap) {
  Cache cache(settings(100));
  const auto entry =
      cache.find_or_make(Digest::of("a"), [] { return blob_holding(std::string(5000, 'x')); });
  EXPECT_EQ(entry.payload.size(), 5000U);
  EXPECT_THAT(cache.stores()[0]->entries(Freshness::reconciled), IsEmpty());
}

TEST_F(CacheTest, ManyThreadsMakeAnEntryOnce) {
  Cache cache(settings());
  constexpr int count = 16;
  std::atomic<int> made = 0;
  std::latch start(count);
  std::vector<std::jthread> threads(count);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      const auto entry = cache.find_or_make(Digest::of("a"), [&] {
        ++made;
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        return blob_holding("payload");
      });
      EXPECT_EQ(entry.payload, "payload");
    });
  }
  threads.clear();
  EXPECT_EQ(made, 1);
}

TEST_F(CacheTest, AHitWaitsForNoLockAndNoIndex) {
  Cache cache(settings());
  put(cache, "a");
  const Store& store = *cache.stores()[0];
  KeyLock lock(store.lock_path(Digest::of("a")));
  ASSERT_EQ(lock.wait({}), KeyLock::Outcome::held);
  Database index(store.folder() / "v1/index.sqlite");
  index.run("BEGIN EXCLUSIVE");
  testing::internal::CaptureStderr();
  setenv("OPFORGE_LOG", "debug", 1);
  EXPECT_FALSE(cache.find_or_make(Digest::of("a"), [] { return Blob{}; }).made);
  unsetenv("OPFORGE_LOG");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");  // A wait that timed out would say so.
}

TEST_F(CacheTest, StopsWaitingForAHolderThatNeverFinishes) {
  CacheSettings impatient = settings();
  impatient.longest_wait = std::chrono::milliseconds(50);
  Cache cache(impatient);
  KeyLock stuck(cache.stores()[0]->lock_path(Digest::of("a")));
  ASSERT_EQ(stuck.wait({}), KeyLock::Outcome::held);
  EXPECT_TRUE(cache.find_or_make(Digest::of("a"), [] { return blob_holding("mine"); }).made);
}

TEST_F(CacheTest, DoesNotKeepAFailure) {
  Cache cache(settings());
  const auto failing = []() -> Blob { throw Error(ErrorCode::compile_failed, "the log"); };
  EXPECT_EQ(
      message_of(ErrorCode::compile_failed, [&] { cache.find_or_make(Digest::of("a"), failing); }),
      "the log");
  EXPECT_TRUE(cache.find_or_make(Digest::of("a"), [] { return blob_holding("mended"); }).made);
}

TEST_F(CacheTest, AForkedChildDoesNotKeepALockAlive) {
  const Path path = Cache(settings()).stores()[0]->lock_path(Digest::of("a"));
  std::array<int, 2> keep_alive{};
  std::array<int, 2> forked{};
  ASSERT_EQ(pipe(keep_alive.data()) | pipe(forked.data()), 0);
  // The holder forks a child, which lives until the test ends, and then dies holding the lock.
  const pid_t holder = fork();
  char byte = 0;
  if (holder == 0) {
    close(keep_alive[1]);
    KeyLock lock(path);
    lock.wait({});
    if (fork() == 0) {
      _exit(write(forked[1], &byte, 1) + read(keep_alive[0], &byte, 1) == 1 ? 0 : 1);
    }
    _exit(0);
  }
  ASSERT_EQ(read(forked[0], &byte, 1), 1);
  waitpid(holder, nullptr, 0);
  EXPECT_EQ(KeyLock(path).wait({}), KeyLock::Outcome::held);
  for (const int descriptor : {keep_alive[0], keep_alive[1], forked[0], forked[1]}) {
    close(descriptor);
  }
}

TEST_F(CacheTest, AChildForkedAmongBusyThreadsCanUseIt) {
  Cache cache(settings());
  const std::jthread busy([&](const std::stop_token& stop) {
    for (int index = 0; !stop.stop_requested(); ++index) {
      cache.find_or_make(Digest::of(std::to_string(index)), [] { return blob_holding("x"); });
    }
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const auto key = Digest::of("child " + std::to_string(round));
      _exit(cache.find_or_make(key, [] { return blob_holding("y"); }).stored ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace opforge::internal
