// What a careful user would write in place of the ops on keys, with all memory made ahead.
#pragma once

#include <string>
#include <vector>

#include "bench/memory.hpp"

namespace bench {

struct KeyedPeer {
  std::string name;
  Work call;
};

/// "Abseil" and "Boost" number the keys through a hash map, sum their rows, then update the table.
/// "direct" numbers bounded keys through a plain array. "loop" adds each row straight to its
/// segment or its row of the table, on the ops where that is right. A sorted `unique` has none.
std::vector<KeyedPeer> keyed_peers(cases::Workload& work);

/// Sorts the keys with their positions, and sums each run. Its distinct keys ascend.
Work sort_peer(cases::Workload& work);

/// Runs a peer of any op once. One on keys may give the distinct ones in any order, with no
/// padding.
cases::Verdict verdict_on_peer(cases::Workload& work, const Work& call);

}  // namespace bench
