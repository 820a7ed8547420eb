// The fields of a schema that say by which rules its files were read. A stored model or job goes on
// reading by its own rules, whatever a later release does for new ones.
#pragma once

#include "proto/schema.pb.h"

namespace tandem {

inline Schema ReadingRulesOf(const Schema& schema) {
  Schema rules;
  *rules.mutable_table_rules() = schema.table_rules();
  rules.set_image_rules(schema.image_rules());
  return rules;
}

// For data that no stored model or job has read.
inline Schema NewestReadingRules() {
  Schema rules;
  TableRules& table = *rules.mutable_table_rules();
  table.set_fold_categories(true);
  table.set_grouped_digits(true);
  table.set_dates(true);
  table.set_totals(true);
  table.set_numeric_ids(true);
  table.set_byte_tables(true);
  table.set_canonical_values(true);
  table.set_index_columns(true);
  rules.set_image_rules(Schema::PILLOW);
  return rules;
}

}  // namespace tandem
