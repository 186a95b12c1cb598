// The messages between etscope and this runner. etscope/targets/executorch/frames.py describes each.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace etscope {

constexpr char kGreeting[] = "etscope runner, protocol 1\n";
constexpr int64_t kAsExported = -1;
constexpr int64_t kNextToken = -2;
constexpr int kLostTouch = 74; // The exit status when etscope can no longer be heard or answered.

enum class Tag : uint32_t {
  Start = 1, Tensor, Open, Load, Call, Close, End, Done, Scalar, Trace, Values, Failed, Crashed, Alive,
};

struct Header {
  Tag tag;
  uint32_t count;
  uint64_t size;
};

struct Frame {
  Tag tag;
  std::vector<int64_t> numbers;
  std::string data;
};

// Unbuffered, so that it takes nothing that follows the job.
inline bool read_exactly(void* into, size_t size) {
  for (auto* next = static_cast<char*>(into); size > 0;) {
    const ssize_t got = read(STDIN_FILENO, next, size);
    if (got <= 0) return false;
    next += got;
    size -= got;
  }
  return true;
}

inline bool read_frame(Frame& frame) {
  Header header;
  if (!read_exactly(&header, sizeof header)) return false;
  frame = {header.tag, std::vector<int64_t>(header.count), std::string(header.size, '\0')};
  return read_exactly(frame.numbers.data(), header.count * sizeof(int64_t)) &&
      read_exactly(frame.data.data(), header.size);
}

// Buffered, since each write wakes the connection's server, which would disturb the timed runs.
class Replies {
 public:
  // It keeps standard output for itself. Whatever a library prints there goes to the log.
  Replies() : file_(fdopen(dup(STDOUT_FILENO), "wb")) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setvbuf(file_, buffer_, _IOFBF, sizeof buffer_);
    fputs(kGreeting, file_);
    flush();
  }

  void say(Tag tag, const std::vector<int64_t>& numbers = {}, const void* data = "", size_t size = 0) {
    say(tag, numbers.data(), numbers.size(), data, size);
  }

  // It allocates nothing, so a crash can be told with it.
  void say(Tag tag, const int64_t* numbers, size_t count, const void* data, size_t size) {
    const Header header{tag, static_cast<uint32_t>(count), size};
    flockfile(file_);
    fwrite(&header, sizeof header, 1, file_);
    fwrite(numbers, sizeof(int64_t), count, file_);
    fwrite(data, 1, size, file_);
    funlockfile(file_);
  }

  void flush() {
    if (fflush(file_) != 0) _exit(kLostTouch);
  }

  // The lock is never given back, so nothing follows the last frame.
  [[noreturn]] void leave(int status) {
    flockfile(file_);
    flush();
    _exit(status);
  }

 private:
  FILE* file_;
  char buffer_[1 << 16];
};

} // namespace etscope
