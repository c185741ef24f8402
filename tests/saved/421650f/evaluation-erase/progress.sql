BEGIN TRANSACTION;
CREATE TABLE outcomes (
        image TEXT, version TEXT, setting INTEGER, row TEXT, overlaps TEXT,
        PRIMARY KEY (image, version, setting)
    );
INSERT INTO "outcomes" VALUES('a.png','e216e03edf5b9d201298a1107984714c8b3fb99728ee7937afd6b8dc6ddea7aa',0,'{"image": "a.png", "model": "camvid-mobile", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": false, "hidden": 0.7309941520467836, "appeared": 0.0, "preserved": 0.9403268719118206, "linf": 2, "l2": 245.82514110643768, "pixels_changed": 7189, "gradient_calls": 2, "queries": 0, "seconds": 0.15370597599985558, "code_version": null}','{}');
INSERT INTO "outcomes" VALUES('b.png','1fcfb2b975be30a9f11c3ff41de313ceb2796c31d1cd640b533b418df08258af',0,'{"image": "b.png", "model": "camvid-mobile", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": false, "hidden": 0.6739130434782609, "appeared": 0.010869565217391304, "preserved": 0.9469543147208122, "linf": 2, "l2": 244.3235559662637, "pixels_changed": 7098, "gradient_calls": 2, "queries": 0, "seconds": 0.12417903600021418, "code_version": null}','{}');
CREATE TABLE plan (identity TEXT);
INSERT INTO "plan" VALUES('["IMAGE_DIRECTORY", "c765eed7bfadef6a5948f69b98c75d17", [{"model": "camvid-mobile", "method": "bim", "erase": "Building", "epsilon": 5, "alpha": 1.0, "iterations": 2, "loss": "mse", "random_start": false, "seed": 0}], []]');
CREATE TABLE written (name TEXT PRIMARY KEY, digest TEXT);
INSERT INTO "written" VALUES('summary.csv','dde3e1e765adb363a6e28a3bc26866c64b5544bbdc3c02e01deb78ffa45b0c4d');
INSERT INTO "written" VALUES('plots.png','966955e6131e5cdcdf90d634057cc0bb0f3d67c03676145881a78aae6b00df8a');
COMMIT;
