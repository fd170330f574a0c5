#include <algorithm>
#include <map>
#include <utility>

#include <lockstep/core/graph/record.h>
#include <lockstep/core/passes/offload.h>

namespace lockstep {
namespace {

struct ByteRange {
  size_t size() const { return end - begin; }
  bool overlaps(const ByteRange& other) const { return begin < other.end && other.begin < end; }
  ByteRange joined(const ByteRange& other) const {
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }

  size_t begin = 0;
  size_t end = 0;
};

/// An operand that lies on the host.
struct HostOperand {
  int state;
  ByteRange bytes;
  size_t node;
  ValueId* value;
  bool is_written;
  bool is_replaced;  ///< Always, and with no regard for what it held.
};

/// Operands of one stretch of nodes that overlap, and so share a temporary.
struct HostWindow {
  explicit HostWindow(const HostOperand& first)
      : state(first.state), bytes(first.bytes), first_use(first.node) {}

  void add(const HostOperand& operand) {
    operands.push_back(operand);
    bytes = bytes.joined(operand.bytes);
    first_use = std::min(first_use, operand.node);
    if (!operand.is_written) return;
    written = written.value_or(operand.bytes).joined(operand.bytes);
    last_write = std::max(last_write, operand.node);
  }

  bool needs_upload() const {
    return std::ranges::any_of(operands, [&](const HostOperand& operand) {
      return operand.node == first_use && (!operand.is_replaced || operand.bytes.size() < bytes.size());
    });
  }

  int state;
  ByteRange bytes;
  size_t first_use;
  std::vector<HostOperand> operands;
  std::optional<ByteRange> written;
  size_t last_write = 0;
  size_t earliest_upload = 0;  ///< The node before which the host first holds what it needs.
  DType dtype = DType::f32;
  Storage temporary;
};

bool in_one_stretch(const CallSite& one, const CallSite& other) {
  return one.block == other.block && (one.block != kNoBlock || one.module == other.module);
}

void merge_into_windows(std::vector<HostOperand> operands, std::vector<HostWindow>& windows) {
  std::ranges::sort(operands, {},
                    [](const HostOperand& one) { return std::pair(one.state, one.bytes.begin); });
  const size_t earlier = windows.size();
  for (const HostOperand& operand : operands) {
    if (windows.size() == earlier || windows.back().state != operand.state ||
        !windows.back().bytes.overlaps(operand.bytes))
      windows.emplace_back(operand);
    windows.back().add(operand);
  }
}

// In the order of their first uses.
std::vector<HostWindow> find_windows(const Graph& graph, std::span<Node> nodes,
                                     std::span<const State> states) {
  std::vector<HostWindow> windows;
  std::vector<HostOperand> operands;
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = nodes[i];
    const auto note = [&](ValueId& id, bool is_written, bool is_replaced) {
      const Value& value = graph.values[id];
      if (!value.storage.is_state || !states[value.storage.index].is_on_host) return;
      if (!operands.empty() && !in_one_stretch(nodes[operands.back().node].origin, node.origin))
        merge_into_windows(std::exchange(operands, {}), windows);
      operands.push_back({value.storage.index,
                          {value.offset, value.offset + value.spec.bytes()},
                          i,
                          &id,
                          is_written,
                          is_replaced});
    };
    for (ValueId& input : node.inputs) note(input, false, false);
    for (size_t o = 0; o < node.outputs.size(); ++o)
      note(node.outputs[o], true, !node.accumulates[o] && node.least_targets == 0);
  }
  merge_into_windows(std::move(operands), windows);

  std::ranges::stable_sort(windows, {}, &HostWindow::first_use);
  for (auto window = windows.begin(); window != windows.end(); ++window) {
    for (const HostWindow& earlier : std::span(windows.begin(), window)) {
      if (earlier.state == window->state && earlier.written && earlier.written->overlaps(window->bytes))
        window->earliest_upload = std::max(window->earliest_upload, earlier.last_write + 1);
    }
  }
  return windows;
}

// An operand keeps its alignment.
size_t offset_in_temporary(const HostWindow& window, size_t offset) {
  return offset - window.bytes.begin / kAlignment * kAlignment;
}

void move_to_temporary(Graph& graph, HostWindow& window) {
  window.dtype = graph.values[*window.operands[0].value].spec.dtype;
  window.temporary = graph.values[graph.add_temporary({})].storage;
  for (const HostOperand& operand : window.operands) {
    *operand.value = graph.add_value({graph.values[*operand.value].spec, window.temporary,
                                      offset_in_temporary(window, operand.bytes.begin)});
  }
}

void add_host_copy(Graph& graph, const HostWindow& window, const HostCopy& op, const CallSite& origin) {
  const ByteRange bytes = op.is_upload ? window.bytes : window.written.value();
  const TensorSpec spec{window.dtype, {narrow<int64_t>(bytes.size() / size_of(window.dtype))}};
  const ValueId host = graph.add_value({spec, {.is_state = true, .index = window.state}, bytes.begin});
  const ValueId device = graph.add_value({spec, window.temporary, offset_in_temporary(window, bytes.begin)});
  graph.nodes.push_back({std::make_shared<HostCopy>(op),
                         {op.is_upload ? host : device},
                         {op.is_upload ? device : host},
                         {false},
                         origin});
}

}  // namespace

Graph stage_host_states(Graph graph, const Offloading& offloading) {
  if (std::ranges::none_of(offloading.states, &State::is_on_host)) return graph;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<HostWindow> windows = find_windows(graph, nodes, offloading.states);
  std::vector<const HostWindow*> uploads;
  std::multimap<size_t, const HostWindow*> downloads;
  for (HostWindow& window : windows) {
    move_to_temporary(graph, window);
    if (window.needs_upload()) uploads.push_back(&window);
    if (window.written) downloads.emplace(window.last_write, &window);
  }

  size_t in_transit = 0;
  auto awaited = uploads.begin();
  auto next = uploads.begin();
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto upload_while = [&](const auto& is_due) {
      for (; next != uploads.end() && is_due(**next); in_transit += (*next++)->bytes.size())
        add_host_copy(graph, **next, {true, offloading.transit_bytes}, nodes[(*next)->first_use].origin);
    };
    upload_while([&](const HostWindow& window) { return window.first_use == i; });
    while (awaited != next && (*awaited)->first_use == i) in_transit -= (*awaited++)->bytes.size();
    upload_while([&](const HostWindow& window) {
      return window.earliest_upload <= i && in_transit < offloading.transit_bytes;
    });

    graph.nodes.push_back(nodes[i]);
    for (auto [download, end] = downloads.equal_range(i); download != end; ++download)
      add_host_copy(graph, *download->second, {false, offloading.transit_bytes}, nodes[i].origin);
  }
  return graph;
}

}  // namespace lockstep
