# Runs R irace on request. Requests and costs arrive on stdin, one line each; runs go to stdout.
suppressMessages(library(irace))
input <- file("stdin", "r")
send <- function(...) { cat("@", ..., "\n", sep = ""); flush(stdout()) }
values <- function(configuration) paste(unlist(lapply(configuration, as.character)), collapse = ",")

run_batch <- function(experiments, exec_target_runner, scenario, target_runner) {
  send("run ", paste(vapply(experiments, function(e) {
    paste(e$instance, e$seed, values(e$configuration))
  }, ""), collapse = ";"))
  costs <- as.numeric(strsplit(readLines(input, 1), " ")[[1]])
  lapply(costs, function(cost) list(cost = cost))
}

while (length(request <- readLines(input, 1))) {
  tryCatch({
    scenario <- c(eval(parse(text = request)),
                  list(targetRunnerParallel = run_batch, logFile = "", quiet = TRUE))
    best <- suppressWarnings(irace(scenario = scenario))
    send("best ", values(removeConfigurationsMetaData(best[1, ])))
  }, error = function(e) send("error ", gsub("\n", " ", conditionMessage(e))))
}
