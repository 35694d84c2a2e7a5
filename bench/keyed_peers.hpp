// What a careful user would write in place of the ops on keys, with all memory made ahead.
#pragma once

#include "workload/keyed_workload.hpp"

namespace bench {

/// Numbers the keys through Abseil's flat_hash_map, sums their rows, then updates the table.
workload::Work map_peer(workload::KeyedWorkload& work);

/// Sorts the keys with their positions, and sums each run. Its distinct keys ascend.
workload::Work sort_peer(workload::KeyedWorkload& work);

}  // namespace bench
