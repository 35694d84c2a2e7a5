// What a careful user would write in place of the ops on keys, with all memory made ahead.
#pragma once

#include "bench/memory.hpp"

namespace bench {

/// Numbers the keys through Abseil's flat_hash_map, sums their rows, then updates the table.
Work map_peer(cases::Workload& work);

/// Sorts the keys with their positions, and sums each run. Its distinct keys ascend.
Work sort_peer(cases::Workload& work);

/// Runs a peer of any op once. One on keys may give the distinct ones in any order, with no
/// padding.
cases::Verdict verdict_on_peer(cases::Workload& work, const Work& call);

}  // namespace bench
