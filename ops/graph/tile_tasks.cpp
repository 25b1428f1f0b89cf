#include "ops/graph/tile_tasks.h"

namespace opcheck {
namespace {

using Task = std::span<const int>;

class Walk {
 public:
  Walk(const Graph& graph, const std::vector<int>& order, std::span<const int> roots,
       const std::function<void(int)>& compute, const std::function<void(int)>& drop)
      : graph_(graph), compute_(compute), drop_(drop), uses_(graph.size()), states_(graph.size()) {
    for (const int id : order) {
      for (const int argument : graph[id].arguments) ++uses_[argument];
    }
    for (const int root : roots) {
      if (root >= 0) ++uses_[root];
    }
  }

  void take(const std::vector<Task>& tasks, int threads) {
    std::vector<std::exception_ptr> errors(tasks.size());
    std::atomic<size_t> next = 0;
    on_threads(std::min(threads, static_cast<int>(tasks.size())), [&] {
      for (size_t i = next++; i < tasks.size(); i = next++) {
        try {
          if (follow(tasks[i])) continue;
        } catch (...) {
          errors[i] = std::current_exception();
        }
        next = tasks.size();
        for (const int id : tasks[i]) {
          if (states_[id] == State::kOpen) close(id, State::kLost);
        }
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

 private:
  enum class State : uint8_t { kOpen, kDone, kLost };

  // False if an argument was lost to an exception.
  bool follow(Task task) {
    for (const int id : task) {
      const std::vector<int>& arguments = graph_[id].arguments;
      for (const int argument : arguments) {
        states_[argument].wait(State::kOpen);
        if (states_[argument] == State::kLost) return false;
      }
      compute_(id);
      close(id, State::kDone);
      for (const int argument : arguments) {
        if (--uses_[argument] == 0) drop_(argument);
      }
    }
    return true;
  }

  void close(int id, State state) {
    states_[id] = state;
    states_[id].notify_all();
  }

  const Graph& graph_;
  const std::function<void(int)>& compute_;
  const std::function<void(int)>& drop_;
  std::vector<std::atomic<int>> uses_;
  std::vector<std::atomic<State>> states_;
};

int threads_for(const Graph& graph, Task task, int64_t copies) {
  constexpr double kLiveSteps = 6;
  int64_t largest = 1;
  for (const int id : task) {
    if (!graph[id].is(Family::kView)) largest = std::max(largest, element_count(graph[id].shape));
  }
  const double further = kRoomForTileTasks / (kLiveSteps * static_cast<double>(largest * copies));
  return static_cast<int>(std::min<double>(1 + further, processor_count()));
}

}  // namespace

void for_each_step(const Tiles& tiles, std::span<const int> roots, int64_t copies,
                   const std::function<void(int)>& compute, const std::function<void(int)>& drop) {
  const std::vector<int> order = tiles.graph.needed_by(roots);
  Walk walk(tiles.graph, order, roots, compute, drop);
  std::vector<Task> waiting;
  int threads = processor_count();
  const auto take_waiting = [&] {
    walk.take(std::exchange(waiting, {}), std::exchange(threads, processor_count()));
  };
  for (auto first = order.begin(); first != order.end();) {
    const int number = tiles.tasks[*first];
    const auto last =
        std::find_if(first, order.end(), [&](int id) { return tiles.tasks[id] != number; });
    const Task task(std::exchange(first, last), last);
    // A whole step has all the threads to itself.
    if (number == Tiles::kWhole) take_waiting();
    waiting.push_back(task);
    threads = std::min(threads, threads_for(tiles.graph, task, copies));
    if (number == Tiles::kWhole) take_waiting();
  }
  take_waiting();
}

}  // namespace opcheck
