#include "tools/ctl/command_line.h"

#include <iostream>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/version.h"
#include "common/net/authority.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"
#include "tools/ctl/completion.h"

namespace tandem {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", kVersion);
    AddTraining();
    AddLaunch();
    AddCluster();
    AddAccess();
    AddOperation();
    AddData();
    AddModels();
    AddBenchmarks();
  }

  int Run(int argc, char** argv, Dispatch run) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (app_.get_subcommands().empty() && argc > 1 && argv[1][0] != '-') {
        std::cerr << "error: there is no command \"" << argv[1] << "\"; see tandem --help\n";
        return 2;
      }
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (!shell_.empty()) {
      Vocabulary vocabulary;
      Collect(app_, "tandem", vocabulary);
      std::cout << CompletionScript(shell_, vocabulary);
      return 0;
    }
    std::vector<std::string> words;
    for (const CLI::App* command = &app_; !command->get_subcommands().empty();) {
      command = command->get_subcommands().front();
      words.push_back(command->get_name());
    }
    const absl::Status status = run(absl::StrJoin(words, " "), flags_);
    if (!status.message().empty()) std::cerr << "error: " << status.message() << "\n";
    return ExitStatus(status);
  }

 private:
  static CLI::App& Add(CLI::App& parent, const char* name, const char* description) {
    return *parent.add_subcommand(name, description);
  }

  static void Collect(const CLI::App& command, const std::string& path, Vocabulary& vocabulary) {
    for (const CLI::Option* flag : command.get_options()) {
      for (const std::string& name : flag->get_lnames()) vocabulary[path].push_back("--" + name);
    }
    for (const CLI::App* inner : command.get_subcommands({})) {
      if (inner->get_group().empty()) continue;
      vocabulary[path].push_back(inner->get_name());
      Collect(*inner, path + " " + inner->get_name(), vocabulary);
    }
  }

  void CredentialsFlag(CLI::App& command) {
    command.add_option("--credentials", flags_.access.credentials, "For a cluster with TLS")
        ->type_name("DIR")
        ->envname("TANDEM_CREDENTIALS");
  }

  void FileFlags(CLI::App& command, const char* name, const char* description) {
    command.add_option(name, flags_.file, description)->required();
    SetFlag(command, "Replace a field of the file");
  }

  void SetFlag(CLI::App& command, const char* description) {
    command.add_option("--set", flags_.overrides, description)
        ->type_name("PATH=VALUE")
        ->allow_extra_args(false);
  }

  void DeviceFlags(CLI::App& command) {
    command.add_option("--device", flags_.device, "What computes")
        ->transform(CLI::IsMember({"AUTO", "CPU", "CUDA"}, CLI::ignore_case))
        ->capture_default_str();
    command.add_option("--threads", flags_.threads, "CPU threads a worker (default: a fair share)")
        ->check(CLI::Range(1, 1024));
  }

  void LocalClusterFlags(CLI::App& command) {
    FileFlags(command, "JOB", "The job file");
    command.add_option("--servers", flags_.servers, "How many shards to start")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
    command.add_option("--sites", flags_.sites, "Under the libra plan: how many relays to start")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
    DeviceFlags(command);
  }

  // An empty id is most likely a shell variable that a failed `submit` left unset.
  CLI::Option* JobIdFlag(CLI::App& command, const char* description) {
    return command.add_option("JOB_ID", flags_.job_id, description)
        ->check([](const std::string& id) { return id.empty() ? "may not be empty" : ""; });
  }

  void ReportFlag(CLI::App& command, const char* description) {
    command.add_option("--report", flags_.report, description)->type_name("FILE");
  }

  void PatienceFlag(CLI::App& command) {
    command
        .add_option("--patience", flags_.patience,
                    "Seconds to wait for a coordinator that has gone away")
        ->check(CLI::Range(0.0, 1e9))
        ->capture_default_str();
  }

  void SaveFlag(CLI::App& command, const char* description) {
    command.add_option("--save-within", flags_.save_seconds, description)
        ->type_name("SECONDS")
        ->check(CLI::Range(0.0, 1e6));
  }

  void WaitFlags(CLI::App& command) {
    command.add_flag("--wait", flags_.wait, "Show progress until the job ends");
    ReportFlag(command, "Wait, and write the job's figures as JSON");
    PatienceFlag(command);
  }

  CLI::App& AddClusterCommand(const char* name, const char* description) {
    CLI::App& command = Add(app_, name, description);
    command
        .add_option("--coordinator", flags_.coordinator,
                    "The coordinator's addresses (default: the cluster that you have joined, or "
                    "127.0.0.1:7000)")
        ->type_name("HOST:PORT,...")
        ->envname("TANDEM_COORDINATOR");
    CredentialsFlag(command);
    ProxyFlag(command);
    return command;
  }

  void ProxyFlag(CLI::App& command) {
    command.add_flag("--use-proxy", flags_.access.use_proxy,
                     "Obey grpc_proxy, https_proxy and http_proxy");
  }

  void AddTraining() {
    CLI::App& run = Add(app_, "run", "Train a job on servers and workers started here");
    LocalClusterFlags(run);
    ReportFlag(run, "Write the job's figures as JSON");
    SaveFlag(run, "Give the checkpoint after Ctrl-C only this long");
    run.add_flag("--accept-changes", flags_.accept_changes,
                 "Resume the job in --dir although its settings have changed");
    run.add_option("--dir", flags_.dir,
                   "For logs, checkpoints and the model; a job there is resumed (default: new, in "
                   "./tandem-runs)")
        ->type_name("DIR");

    FileFlags(Add(app_, "check", "Validate a job, server or worker file"), "FILE", "The file");
    Add(app_, "devices", "Check this machine's GPU and find CUDA's libraries");
  }

  void AddCluster() {
    CLI::App& submit = AddClusterCommand("submit", "Queue a job and print its id");
    FileFlags(submit, "JOB", "The job file");
    submit.add_flag("--upload", flags_.upload, "Bring the job's files from this machine");
    WaitFlags(submit);
    submit.add_option("--join", flags_.credentials.token, "First join the cluster, as `join` does")
        ->type_name("TOKEN");

    CLI::App& resume = AddClusterCommand("resume", "Queue an ended job, from its checkpoint");
    JobIdFlag(resume, "The job")->required();
    SetFlag(resume, "Replace a field of the job");
    resume.add_flag("--upload", flags_.upload,
                    "Bring the files that --set names from this machine");
    WaitFlags(resume);

    CLI::App& logs = AddClusterCommand("logs", "Show a job's events and errors");
    JobIdFlag(logs, "The job")->required();
    logs.add_flag("--json", flags_.json, "Print one JSON object a line");

    CLI::App& status = AddClusterCommand("status", "Show jobs and members");
    JobIdFlag(status, "Show this job, with its workers and shards");
    status.add_flag("--watch", flags_.watch, "Repeat every second, until the job ends");
    status.add_flag("--json", flags_.json, "Print JSON; with --watch, one object a line");
    PatienceFlag(status);

    CLI::App& cancel =
        AddClusterCommand("cancel", "End a queued or running job, after a checkpoint");
    JobIdFlag(cancel, "The job")->required();
    SaveFlag(cancel, "Give the checkpoint only this long; 0 takes none");

    CLI::App& fetch = AddClusterCommand("export", "Download a job's latest model");
    JobIdFlag(fetch, "The job, which may still be running")->required();
    fetch.add_option("--out", flags_.dir, "The folder for model.safetensors")
        ->type_name("DIR")
        ->required();
    fetch
        .add_option("--base", flags_.base,
                    "For model.llama: the job's init, if this machine has it under another name")
        ->type_name("MODEL");
  }

  // All that follows the flags is a command, to be run once for each worker.
  CLI::Option* TakeCommand(CLI::App& command) {
    LaunchFlags& own = flags_.launch;
    command.prefix_command()->callback([&] { own.command = command.remaining(); });
    command.add_option("--workers", own.workers, "How many copies")
        ->check(CLI::Range(1, 1024))
        ->required();
    return command.add_option("--servers", own.servers, "How many shards to start")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
  }

  void AddLaunch() {
    LaunchFlags& own = flags_.launch;
    CLI::App& launch = *app_.add_subcommand(
        "launch", "Run copies of your own training script: launch --workers N SCRIPT [ARGS...]");
    CLI::Option* coordinator =
        launch
            .add_option("--coordinator", own.coordinator, "Use this cluster, and start no server")
            ->type_name("HOST:PORT");
    CredentialsFlag(launch);
    TakeCommand(launch)->excludes(coordinator);
    SaveFlag(launch, "Give the checkpoint after Ctrl-C only this long");
    launch
        .add_option("--root", own.roots,
                    "A further folder or s3:// prefix that checkpoint.store may name")
        ->type_name("PLACE")
        ->allow_extra_args(false)
        ->excludes(coordinator);
    launch
        .add_option("--restarts", own.restarts, "How often a copy that is killed is started again")
        ->check(CLI::Range(0, 1000000))
        ->capture_default_str();
    launch.add_option("--gpus", own.gpus, "Deal these to the copies in turn, as in 0,1")
        ->delimiter(',')
        ->allow_extra_args(false);
    launch.add_option("--python", own.python, "What runs a .py file")
        ->envname("TANDEM_PYTHON")
        ->capture_default_str();
    launch
        .add_option("--dir", flags_.dir,
                    "For logs, checkpoints and the model (default: new, in ./tandem-runs)")
        ->type_name("DIR")
        ->excludes(coordinator);
    launch.add_option("--report", flags_.report, "Write the job's figures as JSON")
        ->type_name("FILE")
        ->excludes(coordinator);
  }

  void DaysFlag(CLI::App& command) {
    command.add_option("--days", flags_.credentials.days, "How long a certificate lasts")
        ->check(CLI::Range(1e-5, 3650.0))
        ->capture_default_str();
  }

  void TokenFlags(CLI::App& command) {
    command.add_option("--minutes", flags_.credentials.minutes, "How long a token lasts")
        ->check(CLI::Range(1e-4, 43200.0))
        ->capture_default_str();
    DaysFlag(command);
  }

  void DaemonFlags(CLI::App& command, const char* host, const char* port) {
    command.add_option("--host", flags_.credentials.hosts, host)
        ->type_name("HOST")
        ->expected(1)
        ->allow_extra_args(false);
    command.add_option("--port", flags_.credentials.port, port)
        ->check(CLI::Range(1, 65000))
        ->capture_default_str();
    command.add_option("--dir", flags_.dir, "The home folder (default: TANDEM_HOME, or ~/.tandem)")
        ->type_name("DIR");
    SetFlag(command, "Replace a field of the daemon's config, for this start");
  }

  void AddAccess() {
    CredentialFlags& own = flags_.credentials;
    CLI::App& serve =
        Add(app_, "serve", "Run a cluster's coordinator, and at first make the cluster");
    DaemonFlags(serve, "Where the other machines reach this one", "The one port to open");
    serve.add_option("--workers", own.workers, "How many workers' tokens a new cluster prints")
        ->check(CLI::Range(0, 1024))
        ->capture_default_str();
    TokenFlags(serve);

    CLI::App& invite = AddClusterCommand("invite", "Print a token with which one machine can join");
    invite.add_option("--role", own.role, "What it joins as")
        ->check(CLI::IsMember(Authority::Roles()))
        ->default_str("worker");
    invite.add_option("--name", own.name, "Its name; a worker or a server may take its host's");
    invite
        .add_option("--address", own.address, "Where it reaches the coordinator, if not as usual")
        ->type_name("HOST:PORT,...");
    TokenFlags(invite);

    CLI::App& join = Add(app_, "join", "Join a cluster with a token, and start working");
    join.add_option("TOKEN", own.token, "From `tandem invite`")
        ->required()
        ->expected(1, 100)
        ->join(' ');
    DaemonFlags(join, "Where others reach this server, or this worker under a ring or direct plan",
                "A server's; a worker listens 100 above it");
    join.add_flag("!--no-start", own.start, "Only write the credentials and the config");
    ProxyFlag(join);

    CLI::App& revoke = AddClusterCommand("revoke", "Put a machine or a person out of the cluster");
    revoke.add_option("NAME", own.name, "A certificate's, or a member's in the status")->required();
    revoke.add_flag("--unseen", own.unseen, "Also if the coordinator does not know the name");

    CLI::App& share =
        AddClusterCommand("share", "Let others cancel, resume, export and join your job");
    JobIdFlag(share, "The job")->required();
    share.add_option("NAME", own.names, "Theirs; with none, show who may");
    share.add_flag("--remove", own.remove, "Take those names away");
  }

  CLI::Option* AuthorityFlags(CLI::App& command, const char* hosts) {
    CredentialFlags& own = flags_.credentials;
    command.add_option("--cluster", own.cluster, "The folder of the cluster's files")
        ->type_name("DIR")
        ->capture_default_str();
    DaysFlag(command);
    return command.add_option("--hosts", own.hosts, hosts)
        ->type_name("HOST,...")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  void AddOperation() {
    CredentialFlags& own = flags_.credentials;
    CLI::App& init = Add(app_, "init", "Write a cluster's config files and credentials");
    AuthorityFlags(init, "Each gets a worker, and the first the coordinator")
        ->required()
        ->allow_extra_args();
    init.add_option("--servers", own.servers, "How many of the first hosts get a shard")
        ->check(CLI::Range(1, 1024))
        ->capture_default_str();
    init.add_option("--port", own.port, "The servers'")
        ->check(CLI::Range(1, 65000))
        ->capture_default_str();
    init.add_flag("--peers", own.peers,
                  "Workers listen too, 100 above that port, for the ring and direct plans");

    CLI::App& issue = Add(app_, "issue", "Write new credentials, or renew some");
    issue.add_option("DIR", flags_.dir, "Their folder")->required();
    CLI::Option* role =
        issue.add_option("--role", own.role, "Whose they are; with none, those in DIR are renewed")
            ->check(CLI::IsMember(Authority::Roles()));
    AuthorityFlags(issue, "A server's addresses, for browsers and Prometheus")->needs(role);
    issue.add_option("--name", own.name, "The holder's (default: one made from the key)")
        ->needs(role);
    issue.add_flag("--renews", own.renews, "Let the certificate renew itself")->needs(role);

    AddClusterCommand("doctor", "Check that all members reach each other, and measure their links");
    AddClusterCommand("ping", "Exit with 0 if a server answers");
    CLI::App& trace = AddClusterCommand("trace", "Write a Chrome trace of a job's latest rounds");
    JobIdFlag(trace, "The job")->required();
    trace.add_option("--out", flags_.out, "The JSON file")->type_name("FILE")->required();

    app_.add_subcommand("completion", "Print a script that completes commands and flags")
        ->add_option("SHELL", shell_)
        ->check(CLI::IsMember({"bash", "fish"}))
        ->required();
  }

  void AddData() {
    CLI::App& data = *app_.add_subcommand("data", "Look at data")->require_subcommand(1);
    CLI::App& inspect = Add(data, "inspect", "Read a file as a job would, and describe it");
    inspect.add_option("FILE", flags_.file, "A file, a glob or a folder of images")->required();
    SetFlag(inspect, "A setting of a job's data, as in data.label=price");
    inspect.add_flag("--json", flags_.json, "Print JSON");
  }

  CLI::App& AddModelCommand(const char* name, const char* description) {
    CLI::App& command = Add(app_, name, description);
    command
        .add_option("MODEL", flags_.model,
                    "A safetensors file, a model's folder, or OWNER/NAME on the Hugging Face hub")
        ->required();
    SetFlag(command, "A setting of a job's data or model, as in data.encoding=utf-16");
    DeviceFlags(command);
    return command;
  }

  void RankingFlags(CLI::App& command, const char* top_description) {
    command.add_option("--top", flags_.top, top_description)
        ->type_name("K")
        ->check(CLI::Range(1, 1 << 20));
    command
        .add_option_function<std::string>(
            "--seen", [this](const std::string& file) { flags_.seen = file; },
            "Clicks whose items a ranking leaves out, in place of the training data; \"\" for none")
        ->type_name("FILE");
  }

  void AddModels() {
    CLI::App& eval = AddModelCommand("eval", "Test a stored model on labelled data");
    eval.add_option("FILE", flags_.file, "The data")->required();
    eval.add_flag("--json", flags_.json, "Print JSON");
    RankingFlags(eval, "Measure a ranking's recall and NDCG at this many items");

    CLI::App& predict = AddModelCommand(
        "predict", "Write a model's predictions as CSV, or a language model's text");
    CLI::Option* file =
        predict.add_option("FILE", flags_.file, "The data, with or without its labels");
    predict.add_option("--out", flags_.out, "Write here and not to stdout")->type_name("FILE");
    predict.add_flag("--probabilities", flags_.probabilities, "Add a column for each class");
    RankingFlags(predict, "Give this many of the best classes, or of the items for each user");
    predict.add_option("--keep", flags_.keep, "Copy this column of FILE; it may be repeated")
        ->type_name("COLUMN")
        ->allow_extra_args(false);
    predict.add_option("--prompt", flags_.prompt, "The text to go on from")->excludes(file);
    predict.add_flag("--chat", flags_.chat, "Take the prompt as a user's message, and answer it");
    predict.add_option("--length", flags_.length, "The most tokens to add")
        ->check(CLI::Range(1, 100'000'000))
        ->capture_default_str();
    predict.add_option("--temperature", flags_.temperature, "0 takes the likeliest token")
        ->check(CLI::Range(0.0, 100.0))
        ->capture_default_str();
    predict.add_option("--seed", flags_.seed, "Decides the tokens' draws")->capture_default_str();

    CLI::App& tokenize = Add(app_, "tokenize", "Print the token ids of a text file");
    tokenize
        .add_option("MODEL", flags_.model,
                    "A folder with tokenizer.json, or OWNER/NAME on the Hugging Face hub")
        ->required();
    tokenize.add_option("FILE", flags_.file, "The text, in UTF-8")->required();
  }

  void ConditionFlags(CLI::App& command, const char* default_rate) {
    Conditions& conditions = flags_.conditions;
    command
        .add_option("--rate", conditions.rate, "Of each process's link, each way, as tc spells it")
        ->default_str(default_rate);
    command
        .add_option("--delay", conditions.delay_ms,
                    "Milliseconds added to each worker's round trip")
        ->check(CLI::Range(0, 2000));
    command.add_option("--last-rate", conditions.last_rate, "--rate for the last worker alone");
    command
        .add_option("--last-delay", conditions.last_delay_ms, "--delay for the last worker alone")
        ->check(CLI::Range(0, 2000));
    command
        .add_option("--last-slowdown", conditions.last_slowdown,
                    "Let the last worker run one part in this many")
        ->check(CLI::Range(1, 100));
    command
        .add_option("--last-freeze", conditions.last_freeze_seconds,
                    "Freeze the last worker for this many seconds, every twice as many")
        ->check(CLI::Range(0, 1000));
    TcpBufferFlag(command);
  }

  void TcpBufferFlag(CLI::App& command) {
    command
        .add_option("--tcp-buffer", flags_.conditions.tcp_buffer_bytes,
                    "Let the hosts' kernels buffer this many bytes for a connection")
        ->check(CLI::Range(65536, 1 << 30));
  }

  void AddStragglerBenchmarks(CLI::App& bench) {
    CLI::App& stragglers =
        Add(bench, "stragglers", "Run a job beside a troubled worker (needs root)");
    LocalClusterFlags(stragglers);
    stragglers.add_option("--seeds", flags_.repeats, "Runs of each")
        ->check(CLI::Range(1, 100))
        ->capture_default_str();

    CLI::App& join = Add(bench, "join", "Time a job's workers while another joins (needs root)");
    LocalClusterFlags(join);
    join.add_option("--rate", flags_.conditions.rate, "Of every member's link, as in 100mbit");
  }

  void AddShardBenchmark(CLI::App& bench) {
    CLI::App& shard = Add(bench, "shard", "Time a shard's rounds beside bare gRPC streams");
    ShardFlags& own = flags_.shard;
    shard.add_option("--senders", own.senders, "Each is tried with the first --values")
        ->check(CLI::Range(1, 256))
        ->capture_default_str();
    shard
        .add_option("--values", own.values,
                    "Sizes of the model, each tried with the first --senders")
        ->check(CLI::Range(1LL, 1LL << 31))
        ->capture_default_str();
    shard.add_option("--repeats", own.repeats, "Rounds of each kind, taken in turn")
        ->check(CLI::Range(1, 100))
        ->capture_default_str();
  }

  void AddTableBenchmarks(CLI::App& bench) {
    CLI::App& relays =
        Add(bench, "relays", "Time a job in two racks, with relays and without (needs root)");
    LocalClusterFlags(relays);
    relays.add_option("--rate", flags_.conditions.rate, "Of each rack's uplink, each way")
        ->default_str("100mbit");

    CLI::App& table = Add(bench, "table", "Measure shards' memory and rates as a table grows");
    table.add_option("--rows", flags_.table_rows, "The sizes to measure at")
        ->check(CLI::Range(1LL, 1LL << 40))
        ->capture_default_str();
    table.add_option("--servers", flags_.servers, "How many shards to start")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
    SetFlag(table, "A setting of the job, as in 'table={adam{}}'");

    CLI::App& clicks = Add(bench, "clicks", "Write synthetic click logs in Criteo's format");
    clicks.add_option("FILE", flags_.out, "The file to write")->required();
    clicks.add_option("--rows", flags_.rows, "How many")
        ->check(CLI::Range(1LL, 1LL << 40))
        ->capture_default_str();
    clicks.add_option("--keys", flags_.keys, "Categories in each column")
        ->check(CLI::Range(2LL, 1LL << 32))
        ->capture_default_str();
    clicks.add_option("--zipf", flags_.zipf, "The exponent of their Zipf law")
        ->check(CLI::Range(1.01, 10.0))
        ->capture_default_str();
    clicks.add_option("--seed", flags_.seed, "Decides the rows")->capture_default_str();
  }

  void AddCollectiveBenchmark(CLI::App& bench) {
    CollectiveFlags& own = flags_.collective;
    CLI::App& command =
        Add(bench, "collective", "Time allgather, reduce-scatter and all-reduce (needs root)");
    command.add_option("--hosts", own.hosts, "How many")
        ->check(CLI::Range(2, 250))
        ->capture_default_str();
    command.add_option("--levels", own.levels, "Also wire them as a BCube with so many links each")
        ->check(CLI::Range(1, 7));
    command.add_option("--rate", flags_.conditions.rate, "Of each link, each way, as tc spells it")
        ->default_str("100mbit");
    command
        .add_option("--delay", flags_.conditions.delay_ms, "Milliseconds added to each round trip")
        ->check(CLI::Range(0, 2000));
    command.add_option("--tcp", own.tcp, "The congestion control (default: this machine's)")
        ->check(CLI::IsMember({"cubic", "bbr", "reno"}));
    TcpBufferFlag(command);
    command.add_option("--values", own.values, "Floats in the whole tensor")
        ->check(CLI::Range(1LL, 1LL << 30))
        ->capture_default_str();
    command.add_option("--plan", own.plans, "Which to time (default: all that fit)")
        ->delimiter(',')
        ->check(CLI::IsMember({"ring", "direct", "bcube"}));
    command.add_option("--codec", own.codecs, "Which to time; zfpN has N bits a value")
        ->delimiter(',')
        ->check(CLI::IsMember({"raw", "half", "int8", "int4", "zfp16", "zfp8", "zfp4"}))
        ->capture_default_str();
    command
        .add_option("--repeats", flags_.collective.repeats, "Runs of each, after one to warm up")
        ->check(CLI::Range(1, 100))
        ->capture_default_str();
    command
        .add_option("--beside", own.beside,
                    "A peer to run on the same hosts, as 'python tools/bench/gloo.py'")
        ->type_name("COMMAND");
    command.add_flag("--json", flags_.json, "Print JSON");

    // The command starts one of these on each host.
    Add(bench, "collective-member", "").group("")->add_option("FILE", flags_.file)->required();
  }

  void AddHostsBenchmark(CLI::App& bench) {
    CLI::App& hosts = *bench.add_subcommand(
        "hosts",
        "Run a command on hosts behind shaped links: hosts --workers N COMMAND... (needs root)");
    TakeCommand(hosts);
    hosts.add_option("--rate", flags_.conditions.rate, "Of each link, each way, as tc spells it")
        ->default_str("no limit");
    hosts
        .add_option("--delay", flags_.conditions.delay_ms,
                    "Milliseconds added to each copy's round trip to a shard")
        ->check(CLI::Range(0, 2000));
  }

  void AddBenchmarks() {
    CLI::App& bench = *app_.add_subcommand("bench", "Measure speed")->require_subcommand(1);
    CLI::App& train = Add(bench, "train", "Time a job behind shaped links (needs root)");
    LocalClusterFlags(train);
    ConditionFlags(train, "100mbit");
    train.add_option("--repeats", flags_.repeats, "Runs of each kind, taken in turn")
        ->check(CLI::Range(1, 100))
        ->capture_default_str();
    train.add_flag("--json", flags_.json, "Print JSON");
    train.add_flag("!--no-loopback", flags_.loopback, "Leave out the run on loopback");

    CLI::App& quality = Add(bench, "quality", "Compare settings by final metric, bytes and time");
    LocalClusterFlags(quality);
    ConditionFlags(quality, "loopback");
    quality
        .add_option("--try", flags_.variants,
                    "Settings to compare (default: Tandem at 1000 times fewer bytes, DiLoCo and "
                    "SparseLoCo)")
        ->type_name("'NAME: PATH=VALUE; ...'")
        ->allow_extra_args(false);
    quality
        .add_option("--workers", flags_.worker_counts,
                    "Counts of workers to compare (default: the job's)")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(2, 1024));
    quality.add_option("--seeds", flags_.repeats, "Runs of each")
        ->check(CLI::Range(1, 100))
        ->capture_default_str();
    quality.add_flag("!--no-references", flags_.references, "Leave out BSP and the lone worker");
    quality.add_option("--plot", flags_.plot, "Draw the metric against bytes, as SVG")
        ->type_name("FILE");
    quality.add_option("--workers-plot", flags_.workers_plot, "Draw it against workers")
        ->type_name("FILE");

    CLI::App& codec =
        Add(bench, "codec", "Measure every codec's speed, bytes and error on a job's gradient");
    FileFlags(codec, "JOB", "The job file");
    DeviceFlags(codec);

    CLI::App& step = Add(bench, "step", "Time a lone worker's step and its products");
    FileFlags(step, "JOB", "The job file");
    DeviceFlags(step);

    FileFlags(Add(bench, "traffic", "Count a step's memory and memory traffic in a dry run"), "JOB",
              "The job file");

    CLI::App& chaos =
        Add(bench, "chaos", "Run a job through kills, freezes and partitions (needs root)");
    LocalClusterFlags(chaos);
    chaos
        .add_option("--faults", flags_.faults, "Kills and freezes; a partition follows every fifth")
        ->check(CLI::Range(1, 100000))
        ->capture_default_str();
    chaos.add_option("--seed", flags_.seed, "Decides the faults")->capture_default_str();
    chaos.add_flag("!--no-references", flags_.references, "Leave out the undisturbed run");

    CLI::App& soak = Add(bench, "soak", "Run a job many times, and watch the daemons' resources");
    LocalClusterFlags(soak);
    soak.add_option("--jobs", flags_.jobs, "How many times")
        ->check(CLI::Range(1, 100000))
        ->capture_default_str();

    AddStragglerBenchmarks(bench);
    AddShardBenchmark(bench);
    AddTableBenchmarks(bench);
    AddCollectiveBenchmark(bench);
    AddHostsBenchmark(bench);
    DeviceFlags(Add(bench, "ops", "Check and time every op against the reference"));
  }

  CLI::App app_{"Tandem trains models on machines joined by ordinary networks."};
  Flags flags_;
  std::string shell_;
};

}  // namespace

int RunCommandLine(int argc, char** argv, Dispatch dispatch) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("tandem"));
  spdlog::set_pattern("%v");
  return CommandLine().Run(argc, argv, dispatch);
}

}  // namespace tandem
