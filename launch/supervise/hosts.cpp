#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/launch/supervise/hosts.h>

namespace lockstep {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

int parse_slots(std::string_view text, const std::string& host) {
  constexpr int kMostSlots = 1 << 16;
  int slots = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), slots);
  if (problem != std::errc() || end != text.end() || slots < 1 || slots > kMostSlots)
    fail(Category::config, "the slots of the host {} must be a positive number, and are '{}'", host, text);
  return slots;
}

// As for mpirun, the slots of a host that is named again add up.
void add_host(std::vector<Host>& hosts, const std::string& name, int slots) {
  const auto known = std::ranges::find(hosts, name, &Host::name);
  (known == hosts.end() ? hosts.emplace_back(name) : *known).ranks += slots;
}

// "gpu01:8,gpu02:8"
void add_listed_hosts(std::vector<Host>& hosts, const std::string& list) {
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const size_t colon = entry.find(':');
    const std::string name = entry.substr(0, colon);
    add_host(hosts, name, colon == std::string::npos ? 1 : parse_slots(entry.substr(colon + 1), name));
  }
}

// "gpu01 slots=8  # a comment"
void add_hosts_of_file(std::vector<Host>& hosts, const std::string& path) {
  std::ifstream file(path);
  if (!file) fail(Category::config, "cannot read the hostfile {}", path);
  for (std::string line; std::getline(file, line);) {
    std::ranges::replace(line, '=', ' ');
    std::istringstream words(line.substr(0, line.find('#')));
    std::string name;
    if (!(words >> name)) continue;
    int slots = 0;
    for (std::string key, value; words >> key; value.clear()) {
      words >> value;
      if (!is_among(key, {"slots", "max_slots", "max-slots"})) {
        fail(Category::config,
             "under --min-ranks a hostfile can give only names and slots, but {} has '{}' for {}", path, key,
             name);
      }
      if (key == "slots" || slots == 0) slots = parse_slots(value, name);
    }
    add_host(hosts, name, std::max(slots, 1));
  }
}

in_addr_t ipv4_of(const sockaddr* address) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

bool is_this_host(const Host& host) {
  const addrinfo wanted{.ai_family = AF_INET};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.name.c_str(), nullptr, &wanted, &found) != 0) return false;
  const in_addr_t address = ipv4_of(found->ai_addr);
  freeaddrinfo(found);
  bool is_own = address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return is_own;
  for (const ifaddrs* one = interfaces; one != nullptr; one = one->ifa_next)
    is_own |=
        one->ifa_addr != nullptr && one->ifa_addr->sa_family == AF_INET && ipv4_of(one->ifa_addr) == address;
  freeifaddrs(interfaces);
  return is_own;
}

// Mappings by the parts of a host still fill the hosts' slots in order.
bool places_ranks(std::string_view option, const std::string& value) {
  if (option != "map-by") {
    return is_among(
        option, {"N", "npernode", "pernode", "npersocket", "bynode", "rankfile", "rf", "rank-by", "nolocal"});
  }
  return !is_among(lower_case(value), {"slot", "hwthread", "core", "l1cache", "l2cache", "l3cache", "socket",
                                       "package", "numa"});
}

}  // namespace

std::vector<Host> take_hosts(std::vector<std::string>& options, int ranks) {
  std::vector<Host> listed;
  std::vector<Host> filed;
  std::vector<std::string> others;
  for (size_t i = 0; i < options.size(); ++i) {
    const std::string& word = options[i];
    const size_t start = std::min(word.find_first_not_of('-'), word.size());
    const size_t equals = word.find('=');
    const std::string option = start > 0 ? word.substr(start, equals - start) : "";
    const bool is_joined = equals != std::string::npos;
    const std::string value = is_joined                ? word.substr(equals + 1)
                              : i + 1 < options.size() ? options[i + 1]
                                                       : "";
    if (places_ranks(option, value))
      fail(Category::config, "--min-ranks places the ranks by the hosts' slots, so mpirun cannot be given {}",
           word);
    if (is_among(option, {"H", "host"})) {
      add_listed_hosts(listed, value);
    } else if (is_among(option, {"hostfile", "machinefile"})) {
      add_hosts_of_file(filed, value);
    } else {
      others.push_back(word);
      continue;
    }
    if (!is_joined) ++i;
  }
  if (!listed.empty() && !filed.empty())
    fail(Category::config, "under --min-ranks, give mpirun either --host or --hostfile, and not both");
  std::vector<Host> hosts = listed.empty() ? filed : listed;
  if (hosts.empty()) return hosts;
  options = others;
  // mpirun gives the first ranks to its own host, wherever that is listed, and we must know each rank's host.
  if (const auto own = std::ranges::find_if(hosts, is_this_host); own != hosts.end())
    std::rotate(hosts.begin(), own, own + 1);
  const int lacking = std::max(ranks - count_ranks(hosts), 0);
  for (Host& host : hosts) host.ranks += ceil_div(lacking, narrow<int>(hosts.size()));
  return hosts;
}

std::vector<Host> place_ranks(const std::vector<Host>& hosts, int ranks, int tensor) {
  std::vector<Host> placement;
  for (const Host& host : hosts) {
    const int taken = std::min(host.ranks / tensor * tensor, ranks);
    if (taken > 0) placement.push_back({host.name, taken});
    ranks -= taken;
  }
  return placement;
}

int count_ranks(const std::vector<Host>& hosts) {
  int ranks = 0;
  for (const Host& host : hosts) ranks += host.ranks;
  return ranks;
}

}  // namespace lockstep
