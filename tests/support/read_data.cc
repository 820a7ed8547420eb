#include "tests/support/read_data.h"

#include "worker/data/scan_files.h"

namespace tandem {

Matrix RowsOf(const Dataset& dataset, const DataShape& shape) {
  Matrix rows;
  Example example;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    EXPECT_OK(dataset.Read(i, std::nullopt, example));
    std::vector<float>& row = rows.emplace_back(shape.features);
    for (size_t j = 0; j < example.values.size(); ++j) {
      row.at(shape.input == DataShape::Input::kSparse ? example.indices[j] : j) = example.values[j];
    }
    row.push_back(shape.classes > 0 ? static_cast<float>(example.label) : example.target);
  }
  return rows;
}

absl::StatusOr<JobData> Load(const std::string& data, const std::string& rest) {
  return LoadData(Parse<Job>("data { " + data + " } " + rest), TestDir());
}

absl::StatusOr<Matrix> RowsOfFile(const std::string& name, const std::string& contents,
                                  const std::string& data) {
  WriteTestFile(name, contents);
  ASSIGN_OR_RETURN(const JobData loaded,
                   Load("train: '" + name + "' test: '" + name + "' " + data));
  Matrix rows = RowsOf(*loaded.train, loaded.shape);
  EXPECT_EQ(RowsOf(*loaded.test, loaded.shape), rows);
  return rows;
}

absl::StatusOr<uint64_t> DigestOf(const std::string& contents, const std::string& data) {
  ASSIGN_OR_RETURN(const auto scan,
                   ScanFiles(WriteTestFile("file", contents), "", {Parse<DataConfig>(data)}));
  return Digest(*scan);
}

}  // namespace tandem
