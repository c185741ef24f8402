import argparse
from pathlib import Path

import benchmarks
from benchmarks.context import Context
from benchmarks.environment import describe_environment, get_cpu_name
from benchmarks.load import concurrent_clients, resource_limits
from benchmarks.quality import (
    black_box_queries,
    classifier_attacks,
    defences,
    detector_erasure,
    model_selection,
    segmenter_erasure,
    standard_attacks,
    universal_perturbations,
)
from benchmarks.result_cache import ResultCache
from benchmarks.results_file import get_default_results_path, read_results, update_results
from benchmarks.speed import (
    acceleration_ablation,
    cli,
    decision_map,
    evaluate,
    large_inputs,
    latency_and_scaling,
    lessons,
    live_frame_rate,
    ui_latency,
)

BENCHMARK_FUNCTIONS = (
    segmenter_erasure.measure_segmenter_erasure,
    segmenter_erasure.measure_segmenter_erasure_crops,
    segmenter_erasure.measure_segmenter_bim_speed,
    segmenter_erasure.measure_smallest_epsilon,
    segmenter_erasure.measure_segmenter_fewest_pixels,
    black_box_queries.measure_parallel_rispp,
    black_box_queries.measure_rispp_query_efficiency,
    classifier_attacks.measure_classifier_fewest_pixels,
    classifier_attacks.measure_classifier_attack_speed,
    standard_attacks.measure_standard_attacks,
    standard_attacks.measure_standard_attack_speed,
    detector_erasure.measure_detector_erasure,
    detector_erasure.measure_detector_erasure_speed,
    universal_perturbations.measure_toaster_patch,
    universal_perturbations.measure_no_pedestrians,
    universal_perturbations.measure_patch_training_speed,
    defences.measure_gradient_speed,
    defences.measure_jpeg_adaptive_attack,
    defences.measure_robustness,
    model_selection.measure_model_selection,
    acceleration_ablation.measure_acceleration_ablation,
    latency_and_scaling.measure_startup_latency,
    latency_and_scaling.measure_upload_and_run_latency,
    latency_and_scaling.measure_cold_start,
    latency_and_scaling.measure_scaling,
    ui_latency.measure_preview_latency,
    live_frame_rate.measure_live_frame_rate,
    lessons.measure_lesson_latency,
    decision_map.measure_decision_map_latency,
    decision_map.measure_decision_map_accuracy,
    cli.measure_cli_overhead,
    cli.measure_api_and_cli_jobs,
    large_inputs.measure_large_images,
    large_inputs.measure_large_directory,
    evaluate.measure_evaluate_speed,
    concurrent_clients.measure_concurrent_clients,
    concurrent_clients.measure_concurrent_clients_mobile,
    concurrent_clients.measure_cancellation_latency,
    concurrent_clients.measure_memory_growth,
    resource_limits.measure_fair_scheduling,
    resource_limits.measure_peak_memory,
)
BENCHMARKS = {
    function.__name__.removeprefix("measure_"): function for function in BENCHMARK_FUNCTIONS
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("camvid", type=Path, help="The CamVid directory.")
    parser.add_argument("imagenet", type=Path, help="A directory of .jpg images.")
    parser.add_argument(
        "--only",
        choices=BENCHMARKS,
        action="append",
        metavar="NAME",
        help="Run this benchmark; repeatable. One of %(choices)s.",
    )
    parser.add_argument("--cases", type=int, help="Limit each list of test cases to this length.")
    parser.add_argument("--out", type=Path, help="Default: benchmarks/results/<cpu>.json.")
    parser.add_argument(
        "--cache", type=Path, default=Path("runs/benchmarks"), help="Default: %(default)s."
    )
    parser.add_argument(
        "--selection-images",
        type=Path,
        nargs="+",
        default=[],
        metavar="DIRECTORY",
        help="For model_selection: one directory per category. Default: CamVid test and ImageNet.",
    )
    arguments = parser.parse_args()
    if arguments.cases is not None and arguments.cases < 1:
        parser.error(f"--cases must be at least 1, not {arguments.cases}.")
    for directory in (arguments.camvid, arguments.imagenet, *arguments.selection_images):
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory.")
    arguments.out = arguments.out or get_default_results_path(get_cpu_name())
    try:
        read_results(arguments.out)
    except ValueError as error:
        parser.error(f"{error} Pass another --out.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    environment = describe_environment() | {"max_cases": arguments.cases}
    data_directories = [str(arguments.camvid.resolve()), str(arguments.imagenet.resolve())]
    cache = ResultCache(arguments.cache, environment | {"data_directories": data_directories})
    context = Context(
        arguments.camvid, arguments.imagenet, cache, arguments.cases, arguments.selection_images
    )
    print(environment)
    for name in arguments.only or BENCHMARKS:
        measurements = []
        for measurement in BENCHMARKS[name](context):
            print(f"{name} | {measurement}", flush=True)
            measurements.append(measurement)
        update_results(arguments.out, name, environment, measurements)
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
