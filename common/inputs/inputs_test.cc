#include <map>
#include <set>

#include "common/inputs/job_inputs.h"
#include "common/inputs/manifest.h"
#include "common/inputs/partial_file.h"
#include "proto/options.pb.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

// FIPS 180-2's first example.
constexpr char kHashOfAbc[] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

UploadManifest::File Abc(const std::string& name, int64_t size = 3) {
  UploadManifest::File file;
  file.set_name(name);
  file.set_size(size);
  file.set_sha256(kHashOfAbc);
  return file;
}

absl::Status Check(const std::vector<UploadManifest::File>& files) {
  UploadManifest manifest;
  manifest.mutable_files()->Assign(files.begin(), files.end());
  return ParseManifest(manifest.SerializeAsString()).status();
}

TEST(JobInputs, AreAllTheFieldsThatTheSchemaMarksAsPaths) {
  Job job;
  std::set<std::string> marked;
  const std::map<std::string, google::protobuf::Message*> parts = {{"", &job},
                                                                   {"data.", job.mutable_data()}};
  for (const auto& [prefix, message] : parts) {
    for (int i = 0; i < message->GetDescriptor()->field_count(); ++i) {
      const auto* field = message->GetDescriptor()->field(i);
      if (!field->options().GetExtension(path)) continue;
      message->GetReflection()->SetString(message, field, "old");
      marked.insert(absl::StrCat(prefix, field->name()));
    }
  }
  job = RewriteInputs(job, [](const JobInput& input) { return std::string(input.field); }).value();
  std::set<std::string> found;
  for (const JobInput& input : InputsOf(job)) found.insert(input.path);
  EXPECT_EQ(found, marked);
  EXPECT_EQ(job.data().test_labels(), "data.test_labels");
}

TEST(UploadUrl, StaysWithinItsUpload) {
  const std::string start = absl::StrCat("upload://", kHashOfAbc);
  EXPECT_EQ(UploadUrl::Parse(start + "/a b/*.csv").value().name, "a b/*.csv");
  for (const std::string& url : {start, start + "/", start + "/../x", start + "//etc/passwd",
                                 start + "0/x", std::string("upload://../x")})
    EXPECT_ERROR(UploadUrl::Parse(url), "is not upload://HASH/NAME") << url;
}

TEST(Manifest, TakesOddNamesAsTextAndRefusesThoseThatLeaveTheFolder) {
  EXPECT_OK(Check({Abc("$(x); 'y'"), Abc("-rf"), Abc("..a/b.."), Abc("größe/*")}));
  std::string deep = "f";
  for (int i = 0; i <= kDeepestFile; ++i) deep.insert(0, "d/");
  for (const std::string& name : std::vector<std::string>{
           "", ".", "..", "../x", "a/../../x", "/etc/passwd", "a//b", "a/", "a\\b", "a\nb",
           std::string("a\0b", 3), "\xff", deep, std::string(256, 'x')})
    EXPECT_ERROR(Check({Abc(name)}), "is not a relative path") << name;
  EXPECT_ERROR(Check({Abc("key.pem")}), "private key");
  EXPECT_ERROR(Check({Abc("authority/ca-key.pem")}), "private key");
}

TEST(Manifest, RefusesWhatCouldNotBeWrittenAsItSays) {
  EXPECT_ERROR(Check({}), "no files");
  EXPECT_ERROR(Check({Abc("a"), Abc("a")}), "there twice");
  EXPECT_ERROR(Check({Abc("a"), Abc("a.txt"), Abc("a/b")}), "both a file and a folder");
  EXPECT_ERROR(Check({Abc("a", -1)}), "cannot have -1 bytes");
  EXPECT_ERROR(Check({Abc("a", INT64_MAX), Abc("b", INT64_MAX)}), "cannot have");
  UploadManifest::File file = Abc("a");
  file.set_sha256("../../../../../../../../../../../../../../../../../../../../../x");
  EXPECT_ERROR(Check({file}), "has no SHA-256");
  EXPECT_ERROR(ParseManifest("\xff\xff"), "damaged");
}

TEST(PartialFile, GoesOnWhereItStoppedAndNeverPastItsSize) {
  const Path place = TestDir() / "part";
  ASSERT_OK(PartialFile::Open(place, Abc("a"), 0).value()->Write(0, "ab"));
  ASSERT_EQ(PartialFile::ResumeOffset(place, Abc("a")), 2);
  EXPECT_ERROR(PartialFile::Open(place, Abc("a"), 1), "cannot go on from byte 1");
  const auto file = PartialFile::Open(place, Abc("a"), 2).value();
  EXPECT_ERROR(file->Write(3, "c"), "starts at byte 3");
  EXPECT_ERROR(file->Write(2, "cd"), "longer than the 3 bytes");
  ASSERT_OK(file->Write(2, "c"));
  EXPECT_EQ(file->Verify().value(), kHashOfAbc);

  const auto wrong = PartialFile::Open(place, Abc("a"), 0).value();
  ASSERT_OK(wrong->Write(0, "abd"));
  EXPECT_ERROR(wrong->Verify(), "a does not match its SHA-256");
  EXPECT_FALSE(Exists(place));
}

}  // namespace
}  // namespace tandem
