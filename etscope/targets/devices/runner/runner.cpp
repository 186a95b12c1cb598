// etscope's runner: it reads a job on standard input, carries it out on ExecuTorch, and answers on standard output.
#include <executorch/devtools/etdump/etdump_flatcc.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/platform/runtime.h>

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "frames.h"

// The wheels export these two functions and leave out their header.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  size_t get_thread_count() const;
  bool _unsafe_reset_threadpool(uint32_t count);
};
ThreadPool* get_threadpool();
} // namespace executorch::extension::threadpool

namespace etscope {
namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::Error;
using executorch::runtime::EValue;
using executorch::runtime::EventTracerDebugLogLevel;
using executorch::runtime::LoggedEValueType;
using executorch::runtime::Method;
using executorch::runtime::Result;
using Clock = std::chrono::steady_clock;

enum Tracing { kOff, kTimes, kOutputs, kTensors };
constexpr int64_t kSharedState = 2;
constexpr int kSilenceMilliseconds = 60'000; // etscope writes every second while it listens.

Replies replies;
executorch::runtime::EventTracer* volatile running_tracer = nullptr;

void require(Error error, const char* what) {
  if (error == Error::Ok) return;
  char text[80];
  const int size = snprintf(text, sizeof text, "%s failed with error 0x%x", what, static_cast<unsigned>(error));
  replies.say(Tag::Failed, {}, text, size);
  replies.leave(1);
}

void on_crash(int signal) {
  auto* tracer = running_tracer;
  const bool is_in_an_instruction = tracer && tracer->current_chain_id() >= 0;
  const int64_t numbers[] = {signal, is_in_an_instruction ? int64_t{tracer->current_debug_handle()} : -1};
  replies.say(Tag::Crashed, numbers, 2, "", 0);
  replies.leave(128 + signal);
}

// End this process once etscope has gone, or can no longer be heard.
void listen() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  char heard[64];
  while (poll(&input, 1, kSilenceMilliseconds) > 0 && read(STDIN_FILENO, heard, sizeof heard) > 0) {}
  _exit(kLostTouch);
}

void keep_in_touch() {
  for (;;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    replies.say(Tag::Alive);
    replies.flush();
  }
}

int64_t peak_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    int64_t kilobytes;
    if (word == "VmHWM:" && status >> kilobytes) return kilobytes * 1024;
  }
  return 0;
}

int64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now() - start).count();
}

// Captured tensors go straight to etscope, so no buffer can fill up, and the device needs no room for them.
class Sink : public executorch::etdump::DataSinkBase {
 public:
  explicit Sink(int64_t instance) : instance_(instance) {}

  Result<size_t> write(const void* data, size_t size) override {
    static const char kZeros[64] = {};
    send(kZeros, -used_ % sizeof kZeros);
    const size_t offset = used_;
    send(data, size);
    return offset;
  }

  size_t get_used_bytes() const override { return used_; }

 private:
  void send(const void* data, size_t size) {
    if (size > 0) replies.say(Tag::Values, {instance_}, data, size);
    used_ += size;
  }

  int64_t instance_;
  size_t used_ = 0;
};

class Tracer : public executorch::etdump::ETDumpGen {
 public:
  // ExecuTorch's own aborts on these.
  Result<bool> log_evalue(const EValue& value, LoggedEValueType kind) override {
    return value.isNone() || value.isString() ? Result<bool>(false) : ETDumpGen::log_evalue(value, kind);
  }
};

template <typename Element>
int64_t best_in_last_row(const Tensor& logits) {
  const int64_t width = logits.dim() > 0 ? logits.size(logits.dim() - 1) : 1;
  const Element* row = logits.const_data_ptr<Element>() + logits.numel() - width;
  return std::max_element(row, row + width, [](Element a, Element b) { return double(a) < double(b); }) - row;
}

int64_t best_token(const EValue& output) {
  if (output.isInt()) return output.toInt();
  const Tensor& tensor = output.toTensor();
  switch (tensor.scalar_type()) {
    case ScalarType::Long: return tensor.const_data_ptr<int64_t>()[tensor.numel() - 1];
    case ScalarType::Int: return tensor.const_data_ptr<int32_t>()[tensor.numel() - 1];
    case ScalarType::Float: return best_in_last_row<float>(tensor);
    case ScalarType::Double: return best_in_last_row<double>(tensor);
    case ScalarType::Half: return best_in_last_row<executorch::aten::Half>(tensor);
    case ScalarType::BFloat16: return best_in_last_row<executorch::aten::BFloat16>(tensor);
    default: require(Error::InvalidType, "Choosing the next token");
  }
  return 0;
}

// A copy, since a method may change its inputs.
TensorPtr tensor_of(const Frame& frame) {
  const auto sizes = frame.numbers.begin() + 1;
  const auto order = sizes + (frame.numbers.size() - 1) / 2;
  return executorch::extension::make_tensor_ptr(
      std::vector<executorch::aten::SizesType>(sizes, order),
      std::vector<uint8_t>(frame.data.begin(), frame.data.end()),
      std::vector<executorch::aten::DimOrderType>(order, frame.numbers.end()),
      {},
      static_cast<ScalarType>(frame.numbers[0]));
}

TensorPtr token_like(const Tensor& input, int64_t token) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&token); // Little-endian, so an int32 is its first half.
  return executorch::extension::make_tensor_ptr(
      std::vector<executorch::aten::SizesType>(input.dim(), 1),
      std::vector<uint8_t>(bytes, bytes + input.element_size()),
      input.scalar_type());
}

// As Python's json module reads it.
std::string json_of(const EValue& value) {
  if (value.isInt()) return std::to_string(value.toInt());
  if (value.isBool()) return value.toBool() ? "true" : "false";
  char text[32];
  if (value.isString()) {
    std::string quoted = "\"";
    for (unsigned char letter : value.toString()) {
      snprintf(text, sizeof text, letter < ' ' || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
      quoted += text;
    }
    return quoted + '"';
  }
  if (!value.isDouble()) return "null";
  const double number = value.toDouble();
  if (!std::isfinite(number)) return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  snprintf(text, sizeof text, "%.17e", number);
  return text;
}

void say_output(const EValue& value) {
  if (!value.isTensor()) {
    const std::string text = json_of(value);
    return replies.say(Tag::Scalar, {}, text.data(), text.size());
  }
  const Tensor& tensor = value.toTensor();
  std::vector<int64_t> numbers{static_cast<int64_t>(tensor.scalar_type())};
  numbers.insert(numbers.end(), tensor.sizes().begin(), tensor.sizes().end());
  numbers.insert(numbers.end(), tensor.dim_order().begin(), tensor.dim_order().end());
  replies.say(Tag::Tensor, numbers, tensor.const_data_ptr(), tensor.nbytes());
}

// One load of a program.
class Instance {
 public:
  explicit Instance(const Frame& open) : number_(open.numbers[0]), sink_(number_) {
    std::vector<std::string> paths;
    std::istringstream list(open.data);
    for (std::string path; std::getline(list, path, '\0');) paths.push_back(path);
    const int64_t tracing = open.numbers[1];
    auto tracer = tracing == kOff ? nullptr : std::make_unique<Tracer>();
    tracer_ = tracer.get();
    if (tracing >= kOutputs) {
      tracer_->set_data_sink(&sink_);
      tracer_->set_event_tracer_debug_level(
          tracing == kTensors ? EventTracerDebugLogLevel::kIntermediateOutputs
                              : EventTracerDebugLogLevel::kProgramOutputs);
    }
    module_ = std::make_unique<Module>(
        paths[0], std::vector<std::string>(paths.begin() + 1, paths.end()), Module::LoadMode::File,
        std::move(tracer), nullptr, nullptr, open.numbers[2] == kSharedState);
    require(module_->load(), "Loading the program");
  }

  void load(const std::string& name) {
    const auto start = Clock::now();
    require(module_->load_method(name), "Loading the method");
    const int64_t took = nanoseconds_since(start);
    Method& method = *module_->method(name).get();
    methods_[name] = &method;
    for (size_t index = 0; index < method.outputs_size(); index++) {
      if (!method.get_output(index).isTensor()) continue;
      const auto output = method.method_meta().output_tensor_meta(index);
      require(output.error(), "Reading an output's type");
      if (output->is_memory_planned() || output->nbytes() == 0) continue;
      auto& room = unplanned_outputs_.emplace_back(output->nbytes());
      require(method.set_output_data_ptr(room.data(), room.size(), index), "Making room for an output");
    }
    replies.say(Tag::Done, {took, peak_bytes(), 0});
    replies.flush();
  }

  void call(const Frame& frame, const std::vector<Frame>& tensors) {
    Method& method = *methods_.at(frame.data);
    std::vector<TensorPtr> owned;
    std::vector<EValue> inputs;
    for (size_t index = 0; index + 2 < frame.numbers.size(); index++) {
      const int64_t number = frame.numbers[index + 2];
      inputs.push_back(method.get_input(index));
      if (number == kAsExported) continue;
      owned.push_back(
          number == kNextToken ? token_like(inputs.back().toTensor(), best_token(last_called_->get_output(0)))
                               : tensor_of(tensors.at(number)));
      inputs.back() = *owned.back();
    }
    running_tracer = tracer_;
    const auto start = Clock::now();
    require(method.set_inputs({inputs.data(), inputs.size()}), "Setting the inputs");
    require(method.execute(), "Running the method");
    const int64_t took = nanoseconds_since(start);
    running_tracer = nullptr;
    for (size_t index = 0; frame.numbers[1] && index < method.outputs_size(); index++) {
      say_output(method.get_output(index));
    }
    last_called_ = &method;
    last_inputs_ = std::move(owned); // An output may be one of them.
    replies.say(Tag::Done, {took, 0, 0});
  }

  void close() {
    const int64_t peak = peak_bytes();
    if (tracer_) {
      const auto trace = tracer_->get_etdump_data();
      if (trace.size > 0) replies.say(Tag::Trace, {number_}, trace.buf, trace.size);
      free(trace.buf);
    }
    replies.say(Tag::Done, {0, peak, 0});
  }

 private:
  int64_t number_;
  Sink sink_;
  Tracer* tracer_; // The module owns it.
  std::unique_ptr<Module> module_;
  std::map<std::string, Method*> methods_;
  std::vector<std::vector<uint8_t>> unplanned_outputs_;
  Method* last_called_ = nullptr;
  std::vector<TensorPtr> last_inputs_;
};

void start(int64_t threads) {
  executorch::runtime::runtime_init();
  auto* pool = executorch::extension::threadpool::get_threadpool();
  if (pool && threads > 0) pool->_unsafe_reset_threadpool(threads);
  replies.say(Tag::Done, {0, peak_bytes(), pool ? static_cast<int64_t>(pool->get_thread_count()) : 1});
  replies.flush();
}

[[noreturn]] void serve() {
  std::vector<Frame> tensors, commands;
  for (Frame frame; commands.empty() || commands.back().tag != Tag::End;) {
    if (!read_frame(frame)) _exit(kLostTouch);
    (frame.tag == Tag::Tensor ? tensors : commands).push_back(std::move(frame));
  }
  std::thread(listen).detach();
  std::thread(keep_in_touch).detach();
  for (int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) std::signal(signal, on_crash);

  std::map<int64_t, Instance> instances;
  for (const Frame& command : commands) {
    const int64_t first = command.numbers.empty() ? 0 : command.numbers[0];
    if (command.tag == Tag::Start) {
      start(first);
    } else if (command.tag == Tag::Open) {
      instances.try_emplace(first, command);
      replies.say(Tag::Done, {0, 0, 0});
    } else if (command.tag == Tag::Load) {
      instances.at(first).load(command.data);
    } else if (command.tag == Tag::Call) {
      instances.at(first).call(command, tensors);
    } else if (command.tag == Tag::Close) {
      instances.at(first).close();
      instances.erase(first);
    }
  }
  replies.leave(0);
}

} // namespace
} // namespace etscope

int main() {
  etscope::serve();
}
